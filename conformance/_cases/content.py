"""Content that a store may take for something else, and alter on its way in or out."""

import base64
import bz2
import functools
import pickle

from tfvfs.conformance._case import WRITES, Case, Cases
from tfvfs.conformance._trial import Trial

cases = Cases()

# Written out, since another build of zlib may compress to other bytes than an exported tree has.
_GZIP = bytes.fromhex("1f8b08000000000002034bcecf2b49cd2b0100a930c5fe07000000")
_ZLIB = bytes.fromhex("789c4bcecf2b49cd2b01000bcb02fc")
_ZSTD = bytes.fromhex("28b52ffd2007390000636f6e74656e74")

# Each file is all of one kind, for a store that looks at a file before it treats it as such.
_FAMILIES: dict[str, tuple[str, dict[str, bytes]]] = {
    "line_ends": (
        "Line ends and white space are stored as they are.",
        {
            "crlf.txt": b"one\r\ntwo\r\n",
            "lf.txt": b"one\ntwo\n",
            "cr.csv": b"one\rtwo\r",
            "unended.txt": b"one\ntwo",
            "padded": b" \t one \t \n\n  ",
            "newline": b"\n",
            "dots": b"one\r\n.\r\n..two\x1athree",
        },
    ),
    "encodings": (
        "Text in any encoding, or in none, is stored as it is.",
        {
            "bom.txt": b"\xef\xbb\xbfone",
            "utf16.txt": b"\xff\xfe" + "\u00e9t\u00e9\n".encode("utf-16-le"),
            "latin1.txt": b"\xe9t\xe9",
            "decomposed.txt": "e\u0301 \ufb01 \U0001f600".encode(),
            "broken.txt": b"\xc3\x28 \xed\xa0\x80 \xff\xff",
            "escapes": rb"%41%20+ &amp; \n \x41 \u0041 ''",
        },
    ),
    "nuls": (
        "NUL bytes are stored, also at a file's end and in long runs.",
        {
            "trailing": b"one\0\0\0",
            "leading": b"\0\0\0one",
            "inside": b"one\0two",
            "one": b"\0",
            "zeros": bytes(300_000),
            "holes": b"a" + bytes(300_000) + b"b" + bytes(300_000),
        },
    ),
    "compressed": (
        "What is compressed, or only starts as if it were, is not unpacked.",
        {
            "data.gz": _GZIP,
            "gzip": _GZIP,
            "gzip.json": _GZIP,
            "zlib": _ZLIB,
            "data.zst": _ZSTD,
            "data.bz2": bz2.compress(b"content"),
            "plain.gz": b"content",
            "data.zip": b"PK\x05\x06" + bytes(18),
        },
    ),
    "values": (
        "What looks like a number, a document or a server's reply is only bytes.",
        {
            "number": b"007",
            "float": b"1.50",
            "zero": b"0",
            "null": b"null",
            "none": b"None",
            "data.json": b'{ "b": 1.0,\n  "a": "\\u0041" }\n',
            "base64": base64.b64encode(b"content"),
            "pickle": pickle.dumps("content", 2),
            "error.xml": b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>',
            "chunked": b"3\r\none\r\n0\r\n\r\n",
        },
    ),
    "repeats": (
        "Equal files, and equal parts of a file, are each kept.",
        {"a": bytes(range(256)) * 8192 + b"end", "b": b"twin", "c": b"twin"},
    ),
}


def _unaltered(files: dict[str, bytes], t: Trial) -> None:
    t.given(files)
    for name, data in files.items():
        t.expect(t.env.read_bytes(t.uri(name)), data, f"the content of {name!r}")
        t.expect(t.env.get_file_size(t.uri(name)), len(data), f"the size of {name!r}")


cases.extend(
    Case(f"content/{family}", rule, functools.partial(_unaltered, files), once=True)
    for family, (rule, files) in _FAMILIES.items()
)


@cases.add("content", "Copying, renaming and appending alter no content.", WRITES, once=True)
def copied_and_extended(t: Trial) -> None:
    files = {"a.txt": b"\xef\xbb\xbf\xe9\r\n\n ", "b": b"\0a\0\0", "c.gz": _GZIP, "d": b"007"}
    t.given(files)
    for name, data in files.items():
        t.env.copy_file(t.uri(name), t.uri(f"copy-{name}"))
        t.env.delete_file(t.uri(name))
        t.env.rename_file(t.uri(f"copy-{name}"), t.uri(name))
        with t.env.new_appendable_file(t.uri(name)) as file:
            file.append(data)
    t.expect_tree({name: data * 2 for name, data in files.items()})
