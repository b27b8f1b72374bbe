"""Trial: what a case works with. A folder of its own, two clients, and ways to check."""

import bisect
import contextlib
import functools
import os
import random
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfvfs._system import parallel_map, paths, place_for_options
from tfvfs.cache import CacheConfig
from tfvfs.conformance._claims import offers
from tfvfs.conformance._journal import Call, Journal, describe
from tfvfs.conformance._target import TIMEOUT, Hooks
from tfvfs.conformance._tracing import traced
from tfvfs.filesystems import Capabilities, Condition, Driver, FileStatistics, Writer, discard
from tfvfs.filesystems._internal import Backend, Unfolded
from tfvfs.plugins import Env
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import Code, StatusError, UnimplementedError, builtin_code, error_class

T = TypeVar("T")

Tree = Mapping[str, bytes | None]
"""Paths under a folder, each with its content, or None for a directory. Parents are implied."""

_ALWAYS = Condition()


class Mismatch(Exception):
    """A rule broke."""

    def __init__(self, expected: str, seen: str, where: str = "") -> None:
        self.expected = expected
        self.seen = seen
        self.where = where


class SetUpFailed(Exception):
    """A case's files could not be put in place, for the reason in ``__cause__``."""


class LeftOut(Exception):
    """The case cannot be run here, for the reason in its argument."""


class Lacks(BaseException):
    """The driver does not offer the method in its argument. No layer takes this for a failure."""


@dataclass
class Caught:
    error: StatusError


@dataclass(frozen=True)
class Instance:
    driver: Driver
    close: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What is the same for every case of a run."""

    env: Env
    hooks: Hooks = field(default_factory=Hooks)
    thorough: bool = False
    timeout: float = TIMEOUT


class Trial:
    """``env`` is the client under test, and ``other`` a second one with a cache of its own.

    ``given``, ``put`` and ``remove`` change the store from outside: through the mirror if there
    is one, so a case that makes no change through ``env`` suits a read-only driver too. A case
    that can run on an exported tree calls ``given`` once, before anything else.
    """

    immutable = False
    """The files were put in place long ago, and nothing may change them."""

    def __init__(
        self,
        setting: Setting,
        journal: Journal,
        folder: str,
        mirror: str | None,
        strict: bool,
        seed: str,
    ) -> None:
        self.journal = journal
        self.folder = folder
        self.scheme = paths.split_uri(folder)[0]
        self.hooks, self.thorough, self.timeout = setting.hooks, setting.thorough, setting.timeout
        self.strict = strict
        self.random = random.Random(seed)
        self._setting = setting
        self._outside = mirror or folder
        self._env, self._other = self._client(), self._client()
        self.env = journal.watch(self._env, "env")
        self.other = journal.watch(self._other, "other")
        journal.abbreviate(self.driver("")[1] or folder, "<folder>")
        journal.abbreviate(self._outside, "<mirror>")
        journal.abbreviate(folder, "<folder>")

    def _client(self, cache: CacheConfig | None = None) -> Env:
        def wrap(driver: Driver) -> Driver:
            self.own = driver
            self.bare = traced(self.journal, driver)
            """The driver itself, with none of the layers that may mask what it does."""
            return self.bare

        client = self._setting.env.new_client(cache, strict=self.strict)
        scheme = scheme_at(client, self.folder)
        scheme.wrap, self.journal.secrets = wrap, scheme.secrets
        return client

    def job(self, disk: str | None = None) -> Env:
        """A client as a job on a machine of its own has: all that it keeps is in ``disk``."""
        return self._client(CacheConfig(disk_dir=disk or self.local_folder()))

    def local_folder(self) -> str:
        """An empty one, which is removed when the case ends."""
        stack = contextlib.ExitStack()
        self.journal.opened(stack)
        return stack.enter_context(tempfile.TemporaryDirectory(prefix="tfvfs-conformance-"))

    def instance(self, options: Mapping[str, object] | None = None) -> Instance:
        """A second instance of the driver, as another process has. The case's end closes it."""
        scheme = scheme_at(self._env, self.folder).unstarted_copy(self.own, options or {})
        scheme.wrap = lambda driver: traced(self.journal, driver, "second")
        self.journal.opened(contextlib.closing(scheme))
        try:
            started = self.journal.call(
                "start a second instance", scheme.filesystem, lambda _: "OK"
            )
        except StatusError as error:
            if options:
                raise
            # A store may admit one driver at a time.
            cause = self.journal.shorten(error.message)
            raise LeftOut(f"the driver has no second instance: {cause}") from None
        started.path(self.folder)  # A driver may take its login from there.
        return Instance(Unfolded(lambda path: started.backend), scheme.close)

    @functools.cached_property
    def onlooker(self) -> Env:
        """A client that has no cache, and whose many calls stay out of the journal."""
        return self._setting.env.new_client(CacheConfig(max_bytes=0), strict=self.strict)

    @property
    def capabilities(self) -> Capabilities:
        return self._env.capabilities(place_for_options(self.folder))

    @property
    def may_write(self) -> bool:
        return not (self.immutable or self.capabilities.read_only)

    @property
    def keeps_empty_directories(self) -> bool:
        return not self.capabilities.no_empty_directories

    def uri(self, name: str) -> str:
        return f"{self.folder}/{name}" if name else self.folder

    def outside(self, name: str) -> str:
        """The URI by which ``other`` can change a file."""
        return f"{self._outside}/{name}" if name else self._outside

    @property
    def backend(self) -> Backend:
        return scheme_at(self._env, self.folder).filesystem().backend

    def driver(self, name: str) -> tuple[Driver, str]:
        """The driver under ``env`` and its path for a name, to test what Env would mask."""
        filesystem = scheme_at(self._env, self.folder).filesystem()
        return Unfolded(lambda path: filesystem.backend), filesystem.path(self.uri(name))

    def path(self, name: str) -> str:
        return self.driver(name)[1]

    def bare_path(self, name: str) -> str:
        """The path as ``bare`` takes it, which differs under a mount."""
        return str(self.backend.facts.unmounted(self.path(name))[1])

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls an optional method. The case is skipped if the driver does not offer it."""
        with self.needing(method):
            call = functools.partial(getattr(self.driver("")[0], method), *arguments)
            return self.direct(f"call {method}", call, lambda _: "OK")

    def ask_bare(self, method: str, *arguments: object) -> Any:
        """``ask``, with no layer in between."""

        def call() -> Any:
            try:
                return getattr(self.bare, method)(*arguments)
            except StatusError:
                raise
            except Exception as error:
                code = self.own.classify(error) or builtin_code(error) or Code.UNKNOWN
                raise error_class(code)(describe(error)) from error

        with self.needing(method):
            return self.direct(f"call {method}", call, lambda _: "OK")

    @contextlib.contextmanager
    def needing(self, method: str) -> Iterator[None]:
        """Skips the case if the driver has no such method, or the block is UNIMPLEMENTED."""
        if not offers(self.own, method):
            raise Lacks(method)
        try:
            yield
        except UnimplementedError:
            raise Lacks(method) from None

    def direct(self, text: str, call: Callable[[], T], show: Callable[[T], str] = describe) -> T:
        """Records a call on the driver, and classifies its failure as Env would."""

        def classified() -> T:
            with scheme_at(self._env, self.folder).filesystem().operation("call", "the driver"):
                return call()

        return self.journal.call(text, classified, show)

    def attempt(self, text: str, call: Callable[[], object]) -> Code:
        """``direct`` for a call that the driver may refuse: what it leaves is what counts."""
        try:
            self.direct(text, call, lambda _: "OK")
        except StatusError as error:
            return error.code
        return Code.OK

    def stage(self, name: str, data: bytes, condition: Condition = _ALWAYS) -> Writer:
        """A writer of the driver's that has taken the data. It is aborted when the case ends."""
        driver, path = self.driver(name)
        return self.filled(f"for {name!r}", lambda: driver.open_write(path, condition), data)

    def filled(self, how: str, opened: Callable[[], Writer], data: bytes) -> Writer:
        """``stage``, for any way to open a writer."""

        def staged() -> Writer:
            writer = opened()
            self.journal.opened(_aborting(writer))
            writer.write(memoryview(data))
            return writer

        return self.direct(f"stage {describe(data)} {how}", staged, lambda _: "OK")

    # Putting files in place.

    def kept(self, tree: Tree) -> dict[str, bytes | None]:
        """All that the store has of a tree: with the parents, and perhaps no empty directory."""
        if self.capabilities.no_empty_directories:
            tree = {name: data for name, data in tree.items() if data is not None}
        return _with_parents(tree)

    def given(self, tree: Tree) -> None:
        """Fills the case's empty folder. It skips Env's guards, which would triple the requests."""
        entries = self.kept(tree)
        for name in sorted(name for name, data in entries.items() if data is None):
            self.create(name, None)
        files = [name for name, data in entries.items() if data is not None]
        each = parallel_map if len(files) > 100 else map
        list(each(lambda name: self.create(name, entries[name]), files))
        if len(files) > 100:  # They would push all else out of the report.
            self.journal.start_afresh()
            self.journal.add(Call(f"given {len(files):,} files, such as {files[-2]!r}", "OK"))

    def create(self, name: str, data: bytes | None) -> None:
        uri = self.outside(name)
        filesystem = scheme_at(self._other, uri).filesystem()
        driver = Unfolded(lambda path: filesystem.backend)

        def make() -> None:
            with filesystem.operation("create", uri):
                if data is None:
                    driver.make_dir(filesystem.path(uri))
                    return
                writer = driver.open_write(filesystem.path(uri), _ALWAYS)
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

    def append(self, name: str, data: bytes) -> None:
        with self.other.new_appendable_file(self.outside(name)) as file:
            file.append(data)

    def stat(self, name: str) -> FileStatistics:
        return self.env.stat(self.uri(name))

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
                raise Mismatch(expected, describe(error)) from error
            caught.error = error
        else:
            if Code.OK not in codes:
                raise Mismatch(expected, "OK")

    def expect_tree(self, tree: Tree) -> None:
        """The folder holds this and nothing else."""
        entries = self.kept(tree)
        if self.capabilities.no_empty_directories and not entries:
            self.expect(self.env.path_exists(self.folder), False, "that the folder exists")
            return
        for name, data in sorted({"": None, **entries}.items()):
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
                _leave_batch_scheduling()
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


def _leave_batch_scheduling() -> None:
    """For this thread. Under that policy one that wakes waits its turn, and so misses a race."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_BATCH:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _aborting(writer: Writer) -> contextlib.ExitStack:
    """Aborts the writer when the case ends, as a file that was left open is."""
    stack = contextlib.ExitStack()
    stack.callback(discard, writer)
    return stack


def _with_parents(tree: Tree) -> dict[str, bytes | None]:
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
        found, wanted = set(map(repr, seen)), set(map(repr, expected))
        parts = {
            "without": [item for item in expected if repr(item) not in found],
            "with": [item for item in seen if repr(item) not in wanted],
        }
        return "".join(f", {word} {describe(items)}" for word, items in parts.items() if items)
    return ""
