"""Ops on strings, which are ``bytes`` in arrays of objects."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfvfs.runtime._attributes import raw
from tfvfs.runtime._registry import kernel
from tfvfs.runtime._values import Array
from tfvfs.status import InvalidArgumentError, UnimplementedError


def each(function: Callable[..., Any], dtype: Any, *arrays: Array) -> Array:
    """``function`` of the elements of the arrays, broadcast together."""
    spread = np.broadcast_arrays(*arrays)
    results = list(map(function, *(array.ravel().tolist() for array in spread)))
    return np.array(results, dtype).reshape(spread[0].shape)


@kernel("StringJoin")
def join(*inputs: Array, separator: str = "") -> Array:
    if len({array.shape for array in inputs} - {()}) > 1:
        raise InvalidArgumentError("the inputs must be scalars or have one shape")
    return each(lambda *parts: raw(separator).join(parts), object, *inputs)


@kernel("ReduceJoin")
def reduce_join(x: Array, axes: Array, *, keep_dims: bool = False, separator: str = "") -> Array:
    # The first axis that is listed varies fastest.
    listed = axes.ravel().tolist()[::-1]
    moved = np.moveaxis(x, listed, list(range(x.ndim - len(listed), x.ndim)))
    kept = moved.shape[: x.ndim - len(listed)]
    rows = moved.reshape(int(np.prod(kept)), int(np.prod(moved.shape[len(kept) :]))).tolist()
    joined = np.array([raw(separator).join(row) for row in rows], object).reshape(kept)
    return np.expand_dims(joined, tuple(listed)) if keep_dims else joined


@kernel("UnsortedSegmentJoin")
def segment_join(x: Array, ids: Array, count: Array, *, separator: str = "") -> Array:
    if x.shape[: ids.ndim] != ids.shape or ((ids < 0) | (ids >= count)).any():
        raise InvalidArgumentError(f"the segment ids must fit the input, and be in [0, {count})")
    joined = np.full((int(count), *x.shape[ids.ndim :]), b"", object)
    parts: dict[tuple[int, ...], list[bytes]] = {}
    for place, text in np.ndenumerate(x):
        parts.setdefault((int(ids[place[: ids.ndim]]), *place[ids.ndim :]), []).append(text)
    for place, texts in parts.items():
        joined[place] = raw(separator).join(texts)
    return joined


def _tokens(x: Array, split: Callable[[bytes], Sequence[bytes]]) -> tuple[Array, Array, Array]:
    if x.ndim != 1:
        raise InvalidArgumentError(f"the input must be a vector, not {list(x.shape)}")
    rows = [split(text) for text in x.tolist()]
    indices = [(row, at) for row, tokens in enumerate(rows) for at in range(len(tokens))]
    return (
        np.array(indices, np.int64).reshape(-1, 2),
        np.array([token for tokens in rows for token in tokens], object),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    )


def _bytes(text: bytes) -> list[bytes]:
    return [text[at : at + 1] for at in range(len(text))]


@kernel("StringSplit", outputs="indices values shape")
def split_any(x: Array, delimiters: Array, *, skip_empty: bool = True) -> tuple[Array, ...]:
    if not (characters := delimiters.item()):
        return _tokens(x, _bytes)
    split = re.compile(b"[%s]" % re.escape(characters)).split
    return _tokens(x, lambda text: [t for t in split(text) if t or (text and not skip_empty)])


@kernel("StringSplitV2", outputs="indices values shape")
def split_on(x: Array, separator: Array, *, maxsplit: int = -1) -> tuple[Array, ...]:
    def split(text: bytes) -> list[bytes]:
        tokens = text.split(separator.item() or None, maxsplit) if maxsplit else [text]
        # Unlike Python, TensorFlow keeps what follows the last split even if that is nothing.
        return [*tokens, b""] if not separator.item() and len(tokens) == maxsplit > 0 else tokens

    return _tokens(x, split)


def _is_utf8(name: str, value: str, plain: str, unicode: str) -> bool:
    if value not in (plain, unicode):
        raise UnimplementedError(f"{name}={value!r} is not supported")
    return value == unicode


def _recase(x: Array, encoding: str, method: str) -> Array:
    if _is_utf8("encoding", encoding, "", "utf-8"):
        return each(
            lambda text: getattr(text.decode(errors="replace"), method)().encode(), object, x
        )
    return each(getattr(bytes, method), object, x)


@kernel("StringLower")
def lower(x: Array, *, encoding: str = "") -> Array:
    return _recase(x, encoding, "lower")


@kernel("StringUpper")
def upper(x: Array, *, encoding: str = "") -> Array:
    return _recase(x, encoding, "upper")


@kernel("StringStrip")
def strip(x: Array) -> Array:
    return each(bytes.strip, object, x)


def _units(text: bytes, unit: str) -> list[bytes]:
    if _is_utf8("unit", unit, "BYTE", "UTF8_CHAR"):
        return re.findall(rb"(?s).[\x80-\xbf]*", text)
    return _bytes(text)


@kernel("StringLength")
def length(x: Array, *, unit: str = "BYTE") -> Array:
    return each(len if unit == "BYTE" else lambda text: len(_units(text, unit)), np.int32, x)


@kernel("Substr")
def substring(x: Array, starts: Array, lengths: Array, *, unit: str = "BYTE") -> Array:
    def cut(text: bytes, start: int, count: int) -> bytes:
        units = _units(text, unit)
        if not -len(units) <= start <= len(units):
            raise InvalidArgumentError(f"the position {start} is outside {text[:80]!r}")
        # A negative length is the rest in bytes, but nothing in characters.
        return b"".join(units[start:][: None if count < 0 and unit == "BYTE" else max(count, 0)])

    return each(cut, object, x, starts, lengths)


def _regex(pattern: bytes) -> Any:
    import re2  # TensorFlow's own engine. Python's has another syntax, and can take forever.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise InvalidArgumentError(f"{pattern!r} is not a regular expression") from None


def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[Array], Array]:
    regex, pieces = _regex(pattern), re.split(rb"(?s)\\(.?)", rewrite)
    for code in pieces[1::2]:
        if code != b"\\" and not (code.isdigit() and int(code) <= regex.groups):
            raise InvalidArgumentError(f"{rewrite!r} is not a rewrite for {pattern!r}")

    def replace(text: bytes) -> bytes:
        parts, done, at, last_end = [], 0, 0, -1
        while at <= len(text) and (match := regex.search(text, at)):
            start, end = match.span()
            # As in RE2, an empty match right after another match does not count.
            if end == last_end:
                at += 1
                while at < len(text) and 0x80 <= text[at] < 0xC0:
                    at += 1
                continue
            parts.append(text[done:start])
            for index, piece in enumerate(pieces):
                parts.append(match[int(piece)] or b"" if index % 2 and piece != b"\\" else piece)
            done = at = last_end = end
            if not everywhere:
                break
        return b"".join(parts) + text[done:]

    return lambda x: each(replace, object, x)


@kernel("StaticRegexReplace", planned=True)
def static_replace(
    *, pattern: str, rewrite: str, replace_global: bool = True
) -> Callable[[Array], Array]:
    return _replacer(raw(pattern), raw(rewrite), replace_global)


@kernel("RegexReplace")
def regex_replace(
    x: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True
) -> Array:
    return _replacer(pattern.item(), rewrite.item(), replace_global)(x)


@kernel("RegexFullMatch")
def full_match(x: Array, pattern: Array) -> Array:
    regex = _regex(pattern.item())
    return each(lambda text: regex.fullmatch(text) is not None, bool, x)


@kernel("StaticRegexFullMatch")
def static_full_match(x: Array, *, pattern: str) -> Array:
    return full_match(x, np.array(raw(pattern), object))


@kernel("AsString")
def as_string(
    x: Array,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Array:
    if x.dtype == bool:
        return each(lambda value: b"true" if value else b"false", object, x)
    if fill not in ("", " ", "+", "-", "0", "#") or (scientific and shortest):
        raise InvalidArgumentError("the fill is not a flag of printf, or two notations are chosen")
    form = f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    if x.dtype.kind in "iuO":
        if precision >= 0 or scientific or shortest:
            raise InvalidArgumentError("only floats have a precision or a notation")
        form += "s" if x.dtype.hasobject else "d"
    else:
        form += "g" if shortest else "e" if scientific else "f"
    template = form.encode()
    if x.dtype.kind == "c":
        return each(lambda z: b"(%s,%s)" % (template % z.real, template % z.imag), object, x)
    return each(lambda value: template % value, object, x)


@kernel("StringToNumber")
def to_number(x: Array, *, out_type: Any = np.float32) -> Array:
    dtype = np.dtype(out_type)

    def parse(text: bytes) -> Any:
        try:
            if b"_" not in text:
                return dtype.type(int(text) if dtype.kind in "iu" else float(text))
        except (ValueError, OverflowError):
            pass
        raise InvalidArgumentError(f"{text[:80]!r} is not a number of the type {dtype}")

    return each(parse, dtype, x)


@kernel("StringNGrams", outputs="ngrams ngrams_splits")
def ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    def grams(tokens: list[bytes], width: int, padding: int) -> list[bytes]:
        padded = [raw(left_pad)] * padding + tokens + [raw(right_pad)] * padding
        return [
            raw(separator).join(padded[at : at + width]) for at in range(len(padded) - width + 1)
        ]

    found, ends = [], [0]
    for start, stop in itertools.pairwise(splits):
        tokens = data[start:stop].tolist()
        for width in ngram_widths if data.size else ():
            found += grams(tokens, width, width - 1 if pad_width < 0 else min(pad_width, width - 1))
        if preserve_short_sequences and tokens and len(found) == ends[-1]:
            found += grams(tokens, len(tokens) + 2 * pad_width, pad_width)
        ends.append(len(found))
    return np.array(found, object), np.array(ends, splits.dtype)


@kernel("EncodeBase64")
def encode_base64(x: Array, *, pad: bool = False) -> Array:
    import base64

    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), object, x)


@kernel("DecodeBase64")
def decode_base64(x: Array) -> Array:
    import base64

    def decode(text: bytes) -> bytes:
        if not re.fullmatch(rb"[\w-]*={0,2}", text):
            raise InvalidArgumentError("the input is not web-safe base64")
        return base64.urlsafe_b64decode(text + b"==")

    return each(decode, object, x)


def _decoded(text: bytes, errors: str, replacement: int, controls: bool) -> list[int]:
    if errors not in ("strict", "replace", "ignore"):
        raise UnimplementedError(f"errors={errors!r} is not supported")
    points: list[int] = []
    while True:
        try:
            points += map(ord, text.decode())
            break
        except UnicodeDecodeError as error:
            points += [*map(ord, text[: error.start].decode()), -1]
            text = text[error.end :]
    points = [-1 if controls and point < 0x20 else point for point in points]
    if errors == "strict" and -1 in points:
        raise InvalidArgumentError("the input is not valid UTF-8")
    return [replacement if p < 0 else p for p in points if p >= 0 or errors == "replace"]


def _require_utf8(encoding: str) -> None:
    if encoding.upper() not in ("UTF-8", "UTF8"):
        raise UnimplementedError(f"the encoding {encoding!r} is not supported")


@kernel("UnicodeDecode", outputs="row_splits char_values")
def unicode_decode(
    x: Array,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: Any = np.int64,
) -> tuple[Array, Array]:
    _require_utf8(input_encoding)
    rows = [_decoded(text, errors, replacement_char, replace_control_characters) for text in x.flat]
    splits = np.cumsum([0, *map(len, rows)]).astype(Tsplits)
    return splits, np.array([point for row in rows for point in row], np.int32)


@kernel("UnicodeEncode")
def unicode_encode(
    points: Array,
    splits: Array,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> Array:
    _require_utf8(output_encoding)
    bad = (points < 0) | (points > 0x10FFFF) | ((points >= 0xD800) & (points < 0xE000))
    if bad.any() and errors != "replace":
        refusal = InvalidArgumentError if errors == "strict" else UnimplementedError
        raise refusal(f"a code point is not valid, and errors={errors!r}")
    text = "".join(map(chr, np.where(bad, replacement_char, points).tolist()))
    return np.array([text[a:b].encode() for a, b in itertools.pairwise(splits.tolist())], object)
