"""Holding a record, and carrying out what it has committed. Anybody may do that for a writer that
has died, so each step can be repeated.

A spare file is deleted once it has been copied. That fences a slow finisher: its copy fails for
lack of a source, and cannot replace what a later publication has put there.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator

from tfvfs._system import layouts, liveness, parallel_map, redact, stopping
from tfvfs.filesystems._backend import Move, Writing
from tfvfs.filesystems._contract.errors import fast_path
from tfvfs.filesystems._driver import ALWAYS, Condition, FileStatistics
from tfvfs.filesystems._files.staging import pieces
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.records import Found, State
from tfvfs.filesystems._toolkit import fill
from tfvfs.status import AbortedError, AlreadyExistsError, NotFoundError

SILENCE = 6
"""After so many seconds without progress, a rival takes a writer's work over."""

_BEAT = 2
_SLOW_BEAT = 60
_BYTES_A_SECOND = 1 << 20  # A step that is slower than this makes no progress.
_TRIES = 5
_IF_ABSENT = Condition(if_absent=True)


class Overtaken(AbortedError):
    """Another writer has taken the record over."""


class Hold:
    """A record in the hands of its present owner."""

    def __init__(self, found: Found) -> None:
        self.found = found
        self._has_beaten = False
        self._confirmed = self._beaten = self._busy_until = time.monotonic()
        self._busy_at = time.time()
        self._under_way, self._counting = 0, threading.Lock()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        with liveness.Heartbeat(self._beat, _BEAT):
            yield

    def _beat(self) -> None:
        # Often while a rival would have to wait, and otherwise only to keep what is staged.
        record, now = self.found.record, time.monotonic()
        is_awaited = record.state is State.COMMITTED or not record.is_fenced
        if now < self._busy_until:
            self._busy_at = time.time()
        if is_awaited or now - self._beaten > _SLOW_BEAT:
            self._beaten, self._has_beaten = now, True
            sign = f"{time.time()} {self._busy_at}".encode()
            self.found.home.file(self.found.working_name("alive")).write(sign)

    def expect(self, length: int) -> None:
        """Notes progress, and allows time for that many more bytes to move, or fewer."""
        with self._counting:
            self._under_way += length
            self._busy_until = time.monotonic() + _BEAT + self._under_way / _BYTES_A_SECOND

    @contextlib.contextmanager
    def moving(self, length: int) -> Iterator[None]:
        self.expect(length)
        try:
            yield
        finally:
            self.expect(-length)

    def confirm(self, within: float = 0) -> None:
        """Raises Overtaken unless the record was still ours that many seconds ago."""
        stopping.check()
        if (now := time.monotonic()) - self._confirmed < within:
            return
        content = self.found.home.file(self.found.name).read()
        if content is None or content.data != self.found.content.data:
            raise self.overtaken()
        self._confirmed = now

    def change(self, **fields: object) -> None:
        # MinIO lets a condition pass if the object is gone, as a long silent writer's record is.
        self.confirm(records.GONE / 2)
        now = time.monotonic()
        if not self.found.change(time=time.time(), **fields):
            raise self.overtaken()
        self._confirmed = now

    def close(self) -> None:
        """Ends the work, on the condition that no rival has taken it over."""
        self.confirm(records.GONE / 2)
        if not self.found.swap(records.DONE):
            raise self.overtaken()

    def overtaken(self) -> Overtaken:
        uri = redact(self.found.home.uri())
        return Overtaken(
            f"other writers keep taking over the files in {uri}; try again", filename=uri
        )

    def release(self) -> None:
        """Removes the record of work that is finished."""
        if self._has_beaten:
            self.found.retire(self.found.working_name("alive"))
        self.found.retire(self.found.name)

    def finish(self) -> dict[str, str | None]:
        """Gives the signatures of the files that it has moved, where the store tells them."""
        record, home = self.found.record, self.found.home
        for name, move in record.moves.items():
            if move.has_stand_in:
                self._withdraw(name)
        # A pointer goes before what it names, so that it never leads to a missing file.
        for names in reversed(layouts.in_stages(record.deletes)):
            home.each(self._delete, names)
        for name in sorted(record.old_folders, reverse=True):
            if name in record.marked:
                self.found.retire(self.found.marker(name))
            home.remove_dir(name)
        for name in sorted(record.new_folders):
            home.make_dir(name)
        signatures: dict[str, str | None] = {}
        for names in layouts.in_stages(record.moves):
            signatures.update(zip(names, parallel_map(self._move, names), strict=True))
        for name in record.absorbs:
            self._absorb(name)
        home.each(self.found.retire, map(self.found.marker, record.marked))
        return signatures

    def _step(self) -> None:
        self.confirm(SILENCE / 2)
        self.expect(0)

    def _delete(self, name: str) -> None:
        self._step()
        self.found.home.delete_version(name, self.found.record.deletes[name])

    def _withdraw(self, name: str) -> None:
        """Keeps a reader that looks for no record from loading a mix."""
        move, home = self.found.record.moves[name], self.found.home
        spare = self.found.working_name(f"{move.number}w")
        self._step()
        plain, stat = home.find_file(name), home.find_file(spare)
        if stat is None or stat.length != len(records.STAND_IN):
            return
        real = home.find_file(self.found.working_name(move.number))
        if real and not self.found.is_superseded(name, real, plain):
            # Other pointers may be the same in the next publication too. A write that came late
            # would then meet its condition, so only a copy on the server is safe for those.
            through_here = functools.partial(self._through_here, spare, name, stat, plain)
            otherwise = through_here if layouts.bundle_prefix(name) else lambda: None
            with contextlib.suppress(NotFoundError, AbortedError, AlreadyExistsError):
                self._on_the_server(spare, name, stat, otherwise)
        self.found.retire(spare)

    def _move(self, name: str) -> str | None:
        move, home = self.found.record.moves[name], self.found.home
        spare, failure = self.found.working_name(move.number), None
        for _ in range(_TRIES):
            self._step()
            # In this order: while the spare exists, no later publication has touched the name.
            plain, stat = home.find_file(name), home.find_file(spare)
            if stat is None or stat.length != move.length:
                return None
            try:
                signature = None
                if not self.found.is_superseded(name, stat, plain):
                    through_here = functools.partial(self._through_here, spare, name, stat, plain)
                    with self.moving(move.length):
                        signature = self._on_the_server(spare, name, stat, through_here)
                self.found.retire(spare, move.length)
                return signature
            except (NotFoundError, AbortedError, AlreadyExistsError) as error:
                failure = error  # Another finisher may have come first.
        assert failure is not None
        raise failure

    def _on_the_server(
        self,
        spare: str,
        name: str,
        stat: FileStatistics,
        otherwise: Callable[[], str | None],
    ) -> str | None:
        home = self.found.home
        exclusion, path = home.filesystem.exclusion, home.path(name)

        def move() -> list[str | None]:
            with fast_path:
                home.backend.move(home.path(spare), path, Move.STAGED)
                return [stat.signature]
            with fast_path:
                return [home.backend.copy(home.path(spare), path, stat)]
            return []

        with home.filesystem.operation("publish", home.uri(name)):
            # A worker writes its shard with mode "x", and has no record that would keep it out.
            if layouts.is_bundle_shard(name) and exclusion.is_needed(path, _IF_ABSENT):
                signatures = exclusion.in_turn(path, move)
            else:
                signatures = move()
            return signatures[0] if signatures else otherwise()

    def _through_here(
        self, spare: str, name: str, stat: FileStatistics, plain: FileStatistics | None
    ) -> str | None:
        home, filesystem = self.found.home, self.found.home.filesystem
        condition = Condition(if_match=plain.signature) if plain else _IF_ABSENT
        if not filesystem.exclusion.enabled:
            condition = ALWAYS
        with contextlib.closing(filesystem.pinned_reader(home.path(spare), stat)) as reader:
            return fill(
                filesystem.staged(home.path(name)).replacing(Writing(condition)), pieces(reader)
            )

    def _absorb(self, name: str) -> None:
        """Tells a rival's record which names are no longer its own. The record stays while its
        writer may be alive, to hide any file of that one's which arrives late."""
        inner, last = layouts.split(name)
        ours, claims = self.found.record, {*self.found.record.claims}
        while rival := records.read(self.found.home.below(inner), last, inner):
            theirs = rival.record
            if theirs.state is State.CANCELLED:
                files = {n: size for n, size in theirs.files.items() if inner + n not in claims}
            elif theirs.state is State.PLACED:
                gone = ours.deletes.keys() - ours.files.keys()
                files = {n: size for n, size in theirs.files.items() if inner + n in gone}
            else:
                return
            if rival.is_dead() and not any(map(rival.home.find_file, files)):
                return remove(rival)
            if rival.change(state=State.CANCELLED, files=files, label="", new_folders=[]):
                return


def take_over(found: Found) -> None:
    """Brings a record to PLACED or CANCELLED, unless another writer changes it first."""
    record = found.record
    if record.state is State.COMMITTED:
        with liveness.at_work() as helper, contextlib.suppress(Overtaken):
            owners = [helper] if found.is_dead() else [*record.owners, helper]
            if found.change(owners=owners, time=time.time()):
                with (hold := Hold(found)).beating():
                    hold.finish()
                # It is as dead or as alive as it was before.
                before = {"owners": record.owners, "time": record.time}
                found.change(state=State.PLACED, moves={}, marked=[], absorbs=[], **before)
    elif record.state is not State.CREATING:
        found.change(state=State.CANCELLED)
    # Its last file may arrive just as it is cancelled.
    elif found.is_whole() or (found.change(state=State.CANCELLED) and found.is_whole()):
        found.change(state=State.PLACED)


def remove(found: Found) -> None:
    """Removes a record that holds no file that counts, and its working files."""
    for entry in found.home.children(f"{layouts.OURS}{found.id}."):
        if entry.name != found.name:
            found.retire(entry.name)
    found.home.each(found.retire, map(found.marker, found.record.marked))
    if found.record.state is State.CANCELLED:
        for name in sorted(found.record.new_folders, reverse=True):
            found.home.remove_dir(name)
    found.retire(found.name)
