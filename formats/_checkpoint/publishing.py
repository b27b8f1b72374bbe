"""Deciding which saver of a prefix wins, without locks, so that any of them may die at any step.

The index decides, and each change of it is conditional:

1. A saver puts its shards under names that are its alone. Those are the usual names if it created
   them. If a rival or a dead attempt has one of those, they are spare names: the same with a
   large random number for the count of shards.
2. It writes an index that is marked as unfinished. That may replace another with this mark, but
   never one without. So the index always describes a whole checkpoint.
3. It updates the state file.
4. It takes the mark off, if the index is still its own. Only then has it won.
5. A winner with spare names copies its shards to the usual ones, which no loser writes or deletes.

``overwrite`` is another matter: it replaces the shard in place, and the last saver to do so wins.
"""

import contextlib
import random
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, cast

from numpy.typing import ArrayLike

from tfvfs._system import logger, parallel_map
from tfvfs.formats._checkpoint.bundle import shard_uri
from tfvfs.formats._checkpoint.index import Index, Mark, build_index
from tfvfs.formats._checkpoint.shard_writing import write_shard
from tfvfs.formats._checkpoint.state import SharedFile, is_latest, record_latest
from tfvfs.formats._paths import split
from tfvfs.plugins import Env
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    StatusError,
    UnimplementedError,
)

SPARE_COUNTS = range(10**9, 1 << 31)

_RIVAL_SECONDS = 1.0  # How long an unfinished index is left to its saver, who may be alive.
_OVERWRITER_SECONDS = 10.0
_UNREADABLE = (DataLossError, InvalidArgumentError, UnimplementedError)


def spare_count() -> int:
    return random.SystemRandom().choice(SPARE_COUNTS)


def exists(prefix: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"there is a checkpoint at {prefix}; choose another prefix, "
        "or pass overwrite=True to save_checkpoint",
        filename=prefix,
    )


class Claim:
    """One saver's bid for a prefix."""

    def __init__(self, prefix: str, env: Env) -> None:
        self._prefix, self._env = prefix, env
        self._file = SharedFile(prefix + ".index", env, Index)

    def index(self) -> Index | None:
        """ALREADY_EXISTS for a file that is there and cannot be read as an index."""
        try:
            return self._file.read()
        except _UNREADABLE as error:
            if error.filename != self._file.uri or not self._env.path_exists(self._file.uri):
                raise
            raise exists(self._prefix) from None

    def refuse_if_finished(self) -> None:
        if (found := self.index()) is not None and found.mark is not Mark.UNFINISHED:
            raise exists(self._prefix)

    def win(self, entries: Mapping[bytes, bytes], count: int) -> None:
        """Steps 2 to 4, for shards that are in place. ALREADY_EXISTS if another saver wins."""

        def is_ours(index: Index | None) -> bool:
            return index is not None and index.shards == count and index.describes(entries)

        deadline = time.monotonic() + _RIVAL_SECONDS
        for _ in self._file.tries():
            if is_ours(found := self.index()):
                break
            if found is not None:
                if found.mark is not Mark.UNFINISHED:
                    raise exists(self._prefix)
                if time.monotonic() < deadline:
                    continue
                if not found.describes(entries) and self._is_latest():
                    raise exists(self._prefix)
            if self._file.replace(build_index(entries, count, Mark.UNFINISHED)):
                break
        self.finish(entries, count)

    def finish(self, entries: Mapping[bytes, bytes], count: int) -> None:
        """Steps 3 and 4, for an index that is in place."""
        try:
            make_latest(self._prefix, self._env)
        except FailedPreconditionError:  # The state file is damaged, and a repeat cannot help.
            self._take_mark_off(entries, count)
            raise
        self._take_mark_off(entries, count)

    def _take_mark_off(self, entries: Mapping[bytes, bytes], count: int) -> None:
        for _ in self._file.tries():
            found = self.index()
            if found is None:
                raise AbortedError(f"{self._file.uri} was deleted during the save; save again")
            if found.shards != count or not found.describes(entries):
                raise exists(self._prefix)
            if found.mark is not Mark.UNFINISHED or self._file.replace(found.serialized()):
                return

    def _is_latest(self) -> bool:
        try:
            return is_latest(self._prefix, self._env)
        except _UNREADABLE:
            return False

    def take_usual_names(
        self, entries: Mapping[bytes, bytes], spare: int, count: int, shards: list[int]
    ) -> None:
        """Step 5. ``shards`` are those whose usual name holds another saver's file."""
        prefix, env = self._prefix, self._env

        def copy(shard: int) -> None:
            env.copy_file(shard_uri(prefix, shard, spare), shard_uri(prefix, shard, count))

        try:
            if (found := self.index()) and found.shards == spare and found.mark is None:
                list(parallel_map(copy, shards))
                for _ in self._file.tries():
                    if self._file.replace(build_index(entries, count)):
                        self._discard_spares()
                        break
                    if not (found := self.index()) or found.shards != spare or found.mark:
                        break
        except StatusError as error:  # The checkpoint is whole under either set of names.
            logger().warning(
                "%s is saved, but its shards may keep unusual names: %s", prefix, error
            )

    def _discard_spares(self) -> None:
        """Ours, and those of savers that have lost or died."""
        folder, name = split(self._prefix)
        spare = re.compile(re.escape(name) + r"\.data-\d{5,}-of-\d{10}")
        for child in filter(spare.fullmatch, self._env.get_children(folder or ".")):
            discard(folder + child, self._env)

    @contextlib.contextmanager
    def spare_names(self, shards: int) -> Iterator[int]:
        """A spare count. If the block fails, its files go, unless the index may need them."""
        spare = spare_count()
        try:
            yield spare
        except StatusError as error:
            with contextlib.suppress(StatusError):
                found = self.index()
                # With no index there, a write of ours whose reply was lost could still land.
                if found is not None and found.shards != spare:
                    for shard in range(shards):
                        discard(shard_uri(self._prefix, shard, spare), self._env)
            if isinstance(error, FileNotFoundError | AbortedError):  # A winner has tidied up.
                self.refuse_if_finished()
            raise


def make_latest(prefix: str, env: Env) -> None:
    try:
        record_latest(prefix, env)
    except (DataLossError, InvalidArgumentError, FailedPreconditionError) as error:
        raise FailedPreconditionError(
            f"the checkpoint {prefix} is saved whole, but could not be made the latest; "
            f"repair or remove the state file: {error}",
            filename=error.filename,
        ) from error


def discard(uri: str, env: Env) -> None:
    # A file that stays costs only space, and must not hide how the save ended.
    with contextlib.suppress(StatusError):
        env.delete_file(uri)


def overwrite(prefix: str, arrays: Mapping[str, ArrayLike], env: Env) -> None:
    """Replaces the shard, and then the index. Meanwhile the old index has a mark, by which its
    readers tell an overwrite from damage."""
    uri, shared = shard_uri(prefix, 0, 1), SharedFile(prefix + ".index", env, Index)

    def read() -> Index | None:
        with contextlib.suppress(*_UNREADABLE):
            return shared.read()
        return None

    def rival_finishes() -> bool:
        deadline = time.monotonic() + _OVERWRITER_SECONDS
        while not (done := (found := read()) is not None and found.mark is not Mark.OVERWRITING):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        return done

    for mind_rivals in (True, False):  # The second round is for a rival that has died.
        with cast(Any, env.open(uri, "wb")) as file:
            entries = write_shard(file, arrays, 0)
            for _ in shared.tries():
                found = read()
                if found is None or found.mark is Mark.OVERWRITING:
                    break
                if shared.replace(found.serialized(Mark.OVERWRITING)):
                    break
        for _ in shared.tries():
            # The index is read before the shard is checked. A rival who replaces the shard after
            # that check will therefore also write its index after ours.
            found = read()
            if mind_rivals and file.signature not in (None, env.stat(uri).signature):
                break
            if found is not None and found.mark is not Mark.OVERWRITING:
                shared.replace(found.serialized(Mark.OVERWRITING))
            elif shared.replace(build_index(entries, 1)):
                return
        if rival_finishes():
            return
