"""Bugs that mangle a name or a content."""

import contextlib
import fnmatch
import gzip
import json
import unicodedata
import urllib.parse
import zlib

from tests.conformance.planting import BUGS, MIB, caught_by
from tests.fakes import Versioned
from tfvfs.filesystems import Condition


@caught_by("names/hidden", "hidden")
class HidesDotFiles(Versioned):
    def list(self, path, prefix):
        return [entry for entry in super().list(path, prefix) if entry.name[0] != "."]


@caught_by("names/case", "only in case")
class FoldsCase(Versioned):
    def resolve(self, path):
        return super().resolve(path).lower()


@caught_by("names/url_characters", "URL")
class DecodesPercentSigns(Versioned):
    def resolve(self, path):
        return super().resolve(urllib.parse.unquote(path))


@caught_by("names/unicode", "not normalized")
class NormalizesUnicode(Versioned):
    def resolve(self, path):
        return super().resolve(unicodedata.normalize("NFC", path))


@caught_by("names/deleting", "literally")
class DeletesByPattern(Versioned):
    def delete(self, path):
        for match in {path, *fnmatch.filter(self.entries(), path)}:
            super().delete(match)


def altering(case, rule, change):
    def store(self, path, data, condition):
        with contextlib.suppress(ValueError, OSError, EOFError, zlib.error):
            data = change(data)
        return Versioned.store(self, path, data, condition)

    caught_by(case, rule)(type(f"Alters-{len(BUGS)}", (Versioned,), {"store": store}))


altering("content/line_ends", "Line ends", lambda b: b.decode().replace("\r\n", "\n").encode())


altering("content/line_ends", "white space", lambda b: b.decode().strip().encode())


altering("content/encodings", "encoding", lambda b: b.removeprefix(b"\xef\xbb\xbf"))


altering("content/encodings", "encoding", lambda b: b.decode(errors="replace").encode())


altering(
    "content/encodings", "encoding", lambda b: unicodedata.normalize("NFC", b.decode()).encode()
)


altering("content/nuls", "NUL", lambda b: b.rstrip(b"\0"))


altering("content/nuls", "long runs", lambda b: b.replace(bytes(65536), b""))


altering("content/compressed", "not unpacked", gzip.decompress)


altering("content/compressed", "not unpacked", zlib.decompress)


altering("content/values", "number", lambda b: b"%d" % int(b))


altering("content/values", "document", lambda b: json.dumps(json.loads(b)).encode())


altering("scale/whole_parts", "last part", lambda b: b[: len(b) // 2] if len(b) == 16 * MIB else b)


altering("scale/many_parts", "many parts", lambda b: b[: 32 * MIB])


@caught_by("content/copied_and_extended", "alter no content")
class CopiesAsText(Versioned):
    def copy(self, source, target, stat):
        self.store(target, self.file(source)[0].replace(b"\r\n", b"\n"), Condition())


@caught_by("names/long_path", "600 characters")
class CutsPathsAt255(Versioned):
    def resolve(self, path):
        return super().resolve(path)[:255]


@caught_by("names/prefixes", "no pattern")
class TakesThePrefixForAPattern(Versioned):
    def list(self, path, prefix):
        return [e for e in super().list(path, prefix) if fnmatch.fnmatch(e.name, prefix + "*")]


@caught_by("names/suffixes", "own files")
class HidesWhatLooksStaged(Versioned):
    def list(self, path, prefix):
        return [e for e in super().list(path, prefix) if not e.name.endswith(".part")]


@caught_by("names/escapes", "never decoded")
class DecodesSpaces(Versioned):
    def resolve(self, path):
        return super().resolve(path.replace("%20", " "))


@caught_by("names/control_characters", "kept, or is refused")
class EndsANameAtANewline(Versioned):
    def resolve(self, path):
        return super().resolve(path.partition("\n")[0])
