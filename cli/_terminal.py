"""Text for a person at a terminal. Names come from files, so none is trusted to be printable."""

from collections.abc import Iterator, Sequence

# One long name should not push every other row off the screen.
_MAX_PADDING = 80


def printable(text: str) -> str:
    """The text on one line, with control codes spelt out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """The rows as indented lines. ``align`` has a ``<`` or a ``>`` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{a}{w}}" for cell, a, w in zip(row, align, widths, strict=True))
        yield ("  " + "  ".join(padded)).rstrip()


def byte_size(count: int) -> str:
    size, unit = float(count), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if round(size, 1) >= 1024:
            size, unit = size / 1024, larger
    return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
