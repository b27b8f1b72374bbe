"""Trial: what a case works with. A folder of its own, two clients, and ways to check."""

import bisect
import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tfvfs._system import parallel_map, paths, scheme_of
from tfvfs.conformance._journal import Journal, describe
from tfvfs.filesystems import Capabilities, Condition, Driver
from tfvfs.filesystems._internal import discard
from tfvfs.plugins import Env
from tfvfs.plugins._internal import filesystem_at
from tfvfs.status import Code, StatusError

T = TypeVar("T")

Tree = Mapping[str, bytes | None]
"""Paths under a folder, each with its content, or None for a directory. Parents are implied."""


class Mismatch(Exception):
    """A rule broke."""

    def __init__(self, expected: str, seen: str) -> None:
        self.expected = expected
        self.seen = seen


class SetUpFailed(Exception):
    """A case's files could not be put in place, for the reason in ``__cause__``."""


@dataclass
class Caught:
    error: StatusError


class Trial:
    """``env`` is the client under test, and ``other`` a second one with a cache of its own.

    ``given``, ``put`` and ``remove`` change the store from outside: through the mirror if there
    is one, so a case that makes no change through ``env`` suits a read-only driver too.
    """

    def __init__(
        self, env: Env, journal: Journal, folder: str, mirror: str | None, strict: bool, seed: str
    ) -> None:
        self.journal = journal
        self.folder = folder
        self.scheme = paths.split_uri(folder)[0]
        self.capabilities: Capabilities = env.capabilities(scheme_of(folder))
        self.strict = strict
        self.random = random.Random(seed)
        self._env = env.new_client(strict=strict)
        self._other = env.new_client(strict=strict)
        self._outside = mirror or folder
        self.env = journal.watch(self._env, "env")
        self.other = journal.watch(self._other, "other")
        journal.abbreviate(self._outside, "<mirror>")
        journal.abbreviate(folder, "<folder>")

    def uri(self, name: str) -> str:
        return f"{self.folder}/{name}" if name else self.folder

    def outside(self, name: str) -> str:
        """The URI by which ``other`` can change a file."""
        return f"{self._outside}/{name}" if name else self._outside

    def driver(self, name: str) -> tuple[Driver, str]:
        """The driver under ``env`` and its path for a name, to test what Env would mask."""
        filesystem, text = filesystem_at(self._env, self.uri(name))
        return filesystem.driver, filesystem.path(text)

    def direct(self, text: str, call: Callable[[], T], show: Callable[[T], str] = describe) -> T:
        """Records a call on the driver, and classifies its failure as Env would."""

        def classified() -> T:
            with filesystem_at(self._env, self.folder)[0].operation("call", "the driver"):
                return call()

        return self.journal.call(text, classified, show)

    # Putting files in place.

    def given(self, tree: Tree) -> None:
        """Fills the case's empty folder. It skips Env's guards, which would triple the requests."""
        entries = with_parents(tree)
        for name in sorted(name for name, data in entries.items() if data is None):
            self.create(name, None)
        files = [name for name, data in entries.items() if data is not None]
        each = parallel_map if len(files) > 100 else map
        list(each(lambda name: self.create(name, entries[name]), files))

    def create(self, name: str, data: bytes | None) -> None:
        filesystem, uri = filesystem_at(self._other, self.outside(name))

        def make() -> None:
            with filesystem.operation("create", uri):
                if data is None:
                    filesystem.driver.make_dir(filesystem.path(uri))
                    return
                writer = filesystem.driver.open_write(filesystem.path(uri), Condition())
                try:
                    if data:
                        writer.write(memoryview(data))
                    writer.commit()
                except Exception:
                    discard(writer)
                    raise

        what = "a directory" if data is None else describe(data)
        try:
            self.journal.call(f"given {what} at {uri!r}", make)
        except Exception as error:
            raise SetUpFailed from error

    def put(self, name: str, data: bytes) -> None:
        self.other.write_bytes(self.outside(name), data)

    def remove(self, name: str) -> None:
        self.other.delete_file(self.outside(name))

    # Checking.

    def expect(self, seen: object, expected: object, what: str = "") -> None:
        if seen != expected:
            label = f"{what}: " if what else ""
            raise Mismatch(label + describe(expected), describe(seen) + _contrast(seen, expected))

    def require(self, holds: bool, expected: str, seen: object) -> None:
        if not holds:
            raise Mismatch(expected, describe(seen))

    @contextlib.contextmanager
    def raises(self, *codes: Code) -> Iterator[Caught]:
        """The block must end with one of these codes, of which OK may be one."""
        expected = " or ".join(code.name for code in codes)
        caught = Caught(StatusError())
        try:
            yield caught
        except StatusError as error:
            if error.code not in codes:
                raise Mismatch(expected, describe(error)) from None
            caught.error = error
        else:
            if Code.OK not in codes:
                raise Mismatch(expected, "OK")

    def expect_tree(self, tree: Tree) -> None:
        """The folder holds this and nothing else."""
        entries = {"": None, **with_parents(tree)}
        for name, data in sorted(entries.items()):
            if data is not None:
                self.expect(self.env.read_bytes(self.uri(name)), data, f"the content of {name!r}")
                continue
            split = (path.rpartition("/") for path in entries if path)
            children = sorted(child for parent, _, child in split if parent == name)
            what = f"the children of {self.uri(name)!r}"
            self.expect(self.env.get_children(self.uri(name)), children, what)

    def together(self, calls: Sequence[Callable[[], object]]) -> None:
        """Starts the calls at one moment, each in a thread, and raises the first failure."""
        errors: list[BaseException] = []
        barrier = threading.Barrier(len(calls))

        def run(call: Callable[[], object]) -> None:
            try:
                barrier.wait()
                call()
            except BaseException as error:
                errors.append(error)

        threads = [threading.Thread(target=functools.partial(run, c), daemon=True) for c in calls]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]


def with_parents(tree: Tree) -> dict[str, bytes | None]:
    entries = dict(tree)
    for name in tree:
        while name := name.rpartition("/")[0]:
            entries.setdefault(name, None)
    return entries


def _contrast(seen: object, expected: object) -> str:
    """Where two long values differ, which their short descriptions may hide."""
    if isinstance(seen, bytes) and isinstance(expected, bytes) and len(expected) > 24:
        # The first length at which the two start differently.
        lengths = range(1, min(len(seen), len(expected)) + 1)
        at = bisect.bisect_left(lengths, True, key=lambda n: seen[:n] != expected[:n])
        return f", which differs from byte {at} on"
    if isinstance(seen, list) and isinstance(expected, list):
        parts = {
            "without": [item for item in expected if item not in seen],
            "with": [item for item in seen if item not in expected],
        }
        return "".join(f", {word} {describe(items)}" for word, items in parts.items() if items)
    return ""
