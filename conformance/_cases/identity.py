"""What a driver tells of itself and of its paths. tfvfs believes each answer."""

import functools
import itertools

from tfvfs._system import paths
from tfvfs.conformance._case import CHANGES, Cases
from tfvfs.conformance._trial import Lacks, Trial
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import Code

cases = Cases()

_TWINS = ("file", "file2", "d/file", "e/file")


@cases.add("identity", "resolve leaves its own result as it is.", once=True)
def resolve(t: Trial) -> None:
    for name in ("a/b", "a b", "a%2541", "a.b/"):
        path = t.bare_path(name)
        t.expect(t.direct(f"resolve {path!r}", functools.partial(t.bare.resolve, path)), path)


@cases.add("identity", "same_file holds of one file, and not of two that are alike.", once=True)
def same_file(t: Trial) -> None:
    t.given(dict.fromkeys(_TWINS, b"twin"))
    for a, b in itertools.product(_TWINS, (*_TWINS, "missing")):
        t.expect(t.ask("same_file", t.path(a), t.path(b)), a == b, f"for {a!r} and {b!r}")


@cases.add("identity", "is_root holds of the top or a bucket, and of nothing below.", once=True)
def is_root(t: Trial) -> None:
    t.given({"d/file": b"content"})
    for name in ("d", "d/file", "missing"):
        t.expect(t.bare.is_root(t.bare_path(name)), False, f"is_root of {name!r}")
    top = t.bare_path("d")
    while not t.bare.is_root(top) and paths.parent(top) != top:
        top = paths.parent(top)
    t.require(t.bare.is_root(top), "a root above the suite's folder", "none")
    if t.own.capabilities.buckets:
        t.require(bool(top), "a bucket or a host as the root", top)


@cases.add("identity", "bucket_names has the bucket that is in use.", "buckets", once=True)
def bucket_names(t: Trial) -> None:
    with t.raises(Code.OK, Code.PERMISSION_DENIED):
        names, ours = list(t.ask_bare("bucket_names")), t.bare_path("").partition("/")[0]
        t.require(ours in names, f"names with {ours!r}", names)


@cases.add("identity", "The file at os_path has the bytes that a read gives.", CHANGES, once=True)
def os_path(t: Trial) -> None:
    for content in (b"one", b"two", t.random.randbytes(100_000)):
        for name in ("file", "a b%41"):
            t.put(name, content + name.encode())
        for name in ("file", "a b%41"):
            if (found := t.ask("os_path", t.path(name))) is None:
                raise Lacks("os_path")
            with open(found, "rb") as file:
                t.expect(file.read(), content + name.encode(), f"the content of {found!r}")


@cases.add("identity", "server and checks_transfers give steady, known answers.", once=True)
def plain_answers(t: Trial) -> None:
    driver, path = t.driver("file")
    t.expect(driver.server(path), driver.server(path), "the same server")
    found = driver.checks_transfers()
    t.require(found in (True, False, "uploads", None), 'True, False, "uploads" or None', found)


@cases.add("identity", "describe gives a text that has no secret.", once=True)
def describe(t: Trial) -> None:
    scheme = scheme_at(t.onlooker, t.folder)
    line = t.ask_bare("describe", scheme.configuration())
    t.require(isinstance(line, str), "a text", type(line))
    t.require(not any(secret in line for secret in scheme.secrets), "no secret", "one")
