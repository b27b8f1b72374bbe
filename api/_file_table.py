"""The names and versions that a FileSet has pinned, in memory and as a file.

Format 1 of the file is gzip of JSON lines. The first is ``{"format": 1, "kind": "tfvfs.FileSet",
"folder": ..., "anchor": ..., "count": ...}``. ``folder`` is as the user spelt it, and ``anchor`` is
where that lies. Each further line is ``[name, length, mtime_nsec, signature]``.
"""

import io
import json
import os
import zlib
from array import array
from collections.abc import Iterable, Sequence
from typing import overload

from tfvfs._system import redact, split_uri, under
from tfvfs.filesystems import Entry, FileStatistics, PendingEntry
from tfvfs.status import DataLossError, InvalidArgumentError, UnimplementedError

_FORMAT, _KIND = 1, "tfvfs.FileSet"
_LONGEST_LINE = 1 << 16


class Table:
    """Names and versions in a few buffers. A million objects would take far more memory, and each
    forked worker would copy them as it counted their references.

    With an empty ``folder``, a name may be a whole URI.
    """

    def __init__(self, folder: str, anchor: str | None = None) -> None:
        self.folder = folder
        # A worker may have another working directory.
        self._anchor = _anchored(os.getcwd(), folder) if anchor is None else anchor
        self._text = bytearray()
        self._numbers = array("q")
        """For each row: where its name and its signature end in the text, its length, its mtime."""
        self._order: array[int] | None = None
        self.spares: dict[str, str] = {}
        """Where the files of a publication lie that has yet to be finished."""

    @classmethod
    def sorted_from(cls, folder: str, entries: Iterable[Entry]) -> "Table":
        table, last, in_order = cls(folder), "", True
        for entry in entries:
            table.add(entry.name, entry.stat or FileStatistics())
            if isinstance(entry, PendingEntry):
                table.spares[entry.name] = _anchored(os.getcwd(), entry.uri)
            in_order, last = in_order and last <= entry.name, entry.name
        if not in_order:
            # Sorting indices by a key would hold two objects for each row, and this holds one.
            rows = [table._name(4 * at) + b"\0" + at.to_bytes(5) for at in range(len(table))]
            rows.sort()
            table._order = array("q", (int.from_bytes(row[-5:]) for row in rows))
        return table

    def __len__(self) -> int:
        return len(self._numbers) // 4

    def add(self, name: str, stat: FileStatistics) -> None:
        for text in (name, stat.signature or ""):
            self._text += text.encode(errors="surrogatepass")
            self._numbers.append(len(self._text))
        self._numbers.extend((stat.length, min(max(stat.mtime_nsec, -(2**63)), 2**63 - 1)))

    def _name(self, at: int) -> bytes:
        return bytes(self._text[self._numbers[at - 3] if at else 0 : self._numbers[at]])

    def row(self, number: int) -> tuple[str, FileStatistics]:
        at = 4 * (number if self._order is None else self._order[number])
        middle, end, length, mtime = self._numbers[at : at + 4]
        name = self._name(at).decode(errors="surrogatepass")
        signature = self._text[middle:end].decode(errors="surrogatepass")
        return name, FileStatistics(length, mtime, False, signature or None)

    def length(self, number: int) -> int:
        return self._numbers[4 * (number if self._order is None else self._order[number]) + 2]

    def located(self, name: str) -> str:
        """The file's URI, whatever the working directory is."""
        return under(self._anchor, name) if self.folder else _anchored(self._anchor, name)

    def refuse_secrets(self, rows: Sequence[int]) -> None:
        uris = [self._anchor] if self.folder else (self.row(row)[0] for row in rows)
        for uri in uris:
            if ("@" in uri or "?" in uri) and redact(uri) != uri:
                raise InvalidArgumentError(
                    f"cannot save a FileSet with a password or a signature in {redact(uri)}; give "
                    "the login as an option of the scheme, and leave it out of the URI"
                )

    def to_bytes(self, rows: Sequence[int]) -> bytes:
        places = {"folder": self.folder, "anchor": self._anchor}
        head = {"format": _FORMAT, "kind": _KIND, **places, "count": len(rows)}
        packer = zlib.compressobj(1, wbits=31)
        packed = bytearray(packer.compress(f"{json.dumps(head)}\n".encode()))
        for name, stat in map(self.row, rows):
            line = json.dumps([name, stat.length, stat.mtime_nsec, stat.signature])
            packed += packer.compress(f"{line}\n".encode())
        return bytes(packed + packer.flush())

    @classmethod
    def from_bytes(cls, content: bytes, uri: str) -> "Table":
        import gzip

        if not content.startswith(b"\x1f\x8b"):
            raise InvalidArgumentError(f"{uri} is not a saved FileSet", filename=uri)
        file = gzip.GzipFile(fileobj=io.BytesIO(content))
        lines = map(json.loads, iter(lambda: file.readline(_LONGEST_LINE), b""))
        try:
            if not isinstance(head := next(lines, None), dict) or head.get("kind") != _KIND:
                raise ValueError("it does not start as a saved FileSet does")
            if head["format"] == _FORMAT:
                table = cls(str(head["folder"]), str(head["anchor"]))
                for name, length, mtime, signature in lines:
                    table.add(name, FileStatistics(length, mtime, False, signature))
                if len(table) != head["count"]:
                    raise ValueError("it has another number of files than it says")
                return table
        except (OSError, EOFError, zlib.error, ValueError, *_MISSHAPEN) as error:
            raise DataLossError(f"{uri} is damaged: {error}", filename=uri) from None
        raise UnimplementedError(f"{uri} has the format {head['format']!r}; upgrade tfvfs")


_MISSHAPEN = (KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def _anchored(directory: str, uri: str) -> str:
    return os.path.join(directory, uri) if split_uri(uri)[1] == uri else uri


class Uris(Sequence[str]):
    """It equals a list of the same URIs."""

    def __init__(self, table: Table, rows: Sequence[int]) -> None:
        self._table, self._rows = table, rows

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return under(self._table.folder, self._table.row(self._rows[index])[0])

    def __eq__(self, other: object) -> bool:
        is_sequence = isinstance(other, Uris | list | tuple)
        return is_sequence and list(self) == list(other)  # type: ignore[call-overload]

    def __repr__(self) -> str:
        more = [f"... {len(self) - 6:,} more"] * (len(self) > 6)
        return f"[{', '.join([*map(repr, self[:6]), *more])}]"
