"""What a store keeps of a file besides its bytes: attributes, versions, URLs and rights."""

import functools
import os
import urllib.error
import urllib.request

from tfvfs.conformance._case import CHANGES, WRITES, Cases
from tfvfs.conformance._cases.changing_shortcuts import expect_conditions
from tfvfs.conformance._cases.writing import MANY_PARTS
from tfvfs.conformance._trial import Lacks, LeftOut, Mismatch, Trial
from tfvfs.filesystems import ALWAYS, Access, Condition, Writer
from tfvfs.status import Code

cases = Cases()

_GIVEN = {"content-type": "text/x-test", "meta-run": "seven"}
_OTHERS = {"cache-control": "private", "content-language": "nl", "content-disposition": "inline"}


def _stage(t: Trial, name: str, condition: Condition, data: bytes = b"content") -> Writer:
    arguments = t.path(name), condition, _GIVEN
    return t.filled(f"for {name!r}", lambda: t.ask("open_with_attributes", *arguments), data)


def _attributes(t: Trial, name: str) -> dict[str, str]:
    found = t.ask("object_attributes", t.path(name), t.stat(name))
    return {key: value for key, value in found.items() if key in _GIVEN}


@cases.add(
    "attributes",
    "A file has the attributes that it was written with, and its writer keeps a condition.",
    WRITES,
    once=True,
)
def written(t: Trial) -> None:
    expect_conditions(t, lambda name, condition: _stage(t, name, condition))
    for data in (bytes(MANY_PARTS), b"content"):
        t.put("file", b"plain")
        t.direct("commit", _stage(t, "file", ALWAYS, data).commit)
        t.expect(t.env.read_bytes(t.uri("file")), data)
        t.expect(_attributes(t, "file"), _GIVEN, "the attributes")
    with t.raises(Code.OK, Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED):  # None may vanish unsaid.
        t.env.open(t.uri("other"), "wb", attributes=_OTHERS).close()
        kept = t.env.attributes(t.uri("other"))
        t.expect({key: kept.get(key) for key in _OTHERS}, _OTHERS, "a refusal, or")
    old = t.stat("file")
    t.put("file", b"another")
    t.require("meta-run" not in (found := _attributes(t, "file")), "none of the old ones", found)
    with t.raises(Code.OK, Code.ABORTED):
        found = t.ask("object_attributes", t.path("file"), old)
        t.expect(found.get("meta-run"), "seven", "ABORTED, or that version's")


@cases.add("attributes", "A copy, a rename and an append keep attributes.", WRITES, once=True)
def kept(t: Trial) -> None:
    for data in (bytes(MANY_PARTS), b"content"):
        t.direct("commit", _stage(t, "file", ALWAYS, data).commit)
        t.env.copy_file(t.uri("file"), t.uri("copy"))
        t.env.rename_file(t.uri("copy"), t.uri("moved"))
        t.append("file", b" more")
        for name in ("moved", "file"):
            t.expect(_attributes(t, name), _GIVEN, f"the attributes of {name!r}")


@cases.add("attributes", "stat_version gives that version, and no other.", CHANGES, once=True)
def stat_version(t: Trial) -> None:
    t.given({"file": b"first"})
    with t.raises(Code.NOT_FOUND, Code.INVALID_ARGUMENT):
        t.ask("stat_version", t.path("file"), "tfvfs-no-such-version")
    found = t.ask("object_attributes", t.path("file"), t.stat("file"))
    if version_id := found.get("version-id"):
        t.put("file", b"the second")
        old = t.ask("stat_version", t.path("file"), version_id)
        with t.env.open(t.uri("file"), "rb", version=old) as file:
            t.expect(file.read(), b"first")
        t.expect(t.env.read_bytes(t.uri("file")), b"the second")


def _fetch(t: Trial, url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=t.timeout / 2) as reply:
            return bytes(reply.read())
    except urllib.error.HTTPError as error:
        error.close()
        raise Mismatch("the file's content", f"HTTP {error.code}") from None
    except OSError:
        raise LeftOut("urllib cannot reach the server of a signed URL") from None


@cases.add("attributes", "A signed URL gives its file.", once=True)
def signed_url(t: Trial) -> None:
    t.given(files := {"a b+%41": b"odd", "a b A": b"ODD"})
    urls = {name: t.ask("signed_url", t.path(name), 60, "GET") for name in files}
    t.require(len(set(urls.values())) == len(files), "a URL for each file", "one for both")
    for name, url in urls.items():
        if url.startswith(("http://", "https://")):
            found = t.journal.call(f"GET the URL of {name!r}", functools.partial(_fetch, t, url))
            t.expect(found, files[name])


def _rights(t: Trial, name: str) -> Access:
    found: Access | None = t.ask("access_rights", t.path(name))
    if found is None:
        raise Lacks("access_rights")
    return found


def _expect_private(t: Trial, name: str) -> None:
    mode = _rights(t, name).mode
    t.require(not mode & 0o077, f"{name!r} to be its owner's alone", oct(mode))


@cases.add("rights", "A private file stays private, however it is changed.", WRITES, once=True)
def files(t: Trial) -> None:
    t.given({"plain": b""})
    _rights(t, "plain")
    key = os.path.join(t.local_folder(), "key")
    os.close(os.open(key, os.O_CREAT, 0o600))
    t.env.copy_file(key, t.uri("file"))
    _expect_private(t, "file")
    t.put("file", b"new")
    t.append("file", b" more")
    t.env.copy_file(t.uri("file"), t.uri("copy"))
    t.env.rename_file(t.uri("file"), t.uri("moved"))
    for name in ("copy", "moved"):
        _expect_private(t, name)


@cases.add("rights", "restrict_directory takes rights away.", WRITES, once=True)
def directories(t: Trial) -> None:
    t.ask("restrict_directory", t.path("d"), Access(0o700))
    _expect_private(t, "d")
