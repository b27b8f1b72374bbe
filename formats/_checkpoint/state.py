"""The ``checkpoint`` state file, which names its folder's newest, and how savers share a file."""

import contextlib
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from google.protobuf import text_format

from tfvfs._system import scheme_of
from tfvfs.filesystems import Capabilities, RandomAccessFile
from tfvfs.filesystems._internal import takes_if_absent
from tfvfs.formats._coding import Damage
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._paths import anchored, has_scheme, join, split
from tfvfs.formats._protos.bundle_pb2 import CheckpointState
from tfvfs.formats._text import parse_text
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, AlreadyExistsError, DataLossError, UnimplementedError

T = TypeVar("T")

_TRIES = 200
_FALSE_REFUSALS = 4
_jitter = random.SystemRandom()


class SharedFile(Generic[T]):
    """``replace`` writes only over what ``read`` last found, as far as the store can see to it."""

    def __init__(self, uri: str, env: Env, parse: Callable[[str, RandomAccessFile], T]) -> None:
        self.uri, self._env, self._parse = uri, env, parse
        self._exists = False
        self._signature: str | None = None
        self._refusals = 0

    @property
    def _capabilities(self) -> Capabilities:
        return self._env.capabilities(scheme_of(self.uri))  # A first write may withdraw some.

    @property
    def is_guarded(self) -> bool:
        return self._capabilities.exclusive_create and self._capabilities.conditional_writes

    def tries(self) -> Iterator[None]:
        """The steps of a loop that ends by itself. The pauses between them let rivals through."""
        for number in range(_TRIES):
            yield
            time.sleep(_jitter.uniform(0, min(0.002 * 2**number, 0.5)) if number else 0)
        raise AbortedError(f"{self.uri} keeps changing; try again", filename=self.uri)

    def read(self) -> T | None:
        """The newest content, or None if there is no file."""
        for _ in self.tries():
            before, self._exists, self._signature = self._signature, False, None
            if (file := self._env.find_file(self.uri, fresh=True)) is None:
                break
            self._exists, self._signature = True, file.signature
            self._refusals *= self._signature == before
            with file, contextlib.suppress(AbortedError):
                return self._parse(self.uri, file)
        return None

    def replace(self, data: bytes) -> bool:
        """False if the file has changed since it was read."""
        if not self._exists and takes_if_absent(self._capabilities):
            try:
                with self._env.open(self.uri, "xb") as file:
                    file.write(data)
            except AlreadyExistsError:
                return False
            return True
        # Some servers refuse every If-Match, although the file stays as it is.
        if self._signature is not None and self._refusals < _FALSE_REFUSALS:
            try:
                self._env.write_bytes(self.uri, data, if_match=self._signature)
                return True
            except AbortedError:
                self._refusals += 1
                return False
            except UnimplementedError:
                pass
        self._env.write_bytes(self.uri, data)
        return True


STATE_FILE = "checkpoint"
_MAX_BYTES = 16 << 20
_ROOTED = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


def read_state(uri: str, file: RandomAccessFile) -> str:
    """The prefix that it names, as it was written."""
    return _parse(uri, file).model_checkpoint_path


def record_latest(prefix: str, env: Env) -> None:
    """Make the state file beside ``prefix`` name it, after the checkpoints that it has listed."""
    shared, name = _state_beside(prefix, env), split(prefix)[1]
    for _ in shared.tries():
        written = shared.replace(_with_latest(_read(shared), prefix))
        # Where the store takes no condition, a second look finds most of the lost updates.
        if written and (shared.is_guarded or name in _read(shared).all_model_checkpoint_paths):
            return


def drop_from_history(prefix: str, env: Env, choose: Callable[[list[str], str], list[str]]) -> None:
    """Takes the paths that ``choose(paths, latest)`` gives out of the folder's state file."""
    shared = _state_beside(prefix, env)
    for _ in shared.tries():
        state = _read(shared)
        paths, times = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
        if not (dropped := set(choose(list(paths), state.model_checkpoint_path))):
            return
        if len(times) == len(paths):
            times[:] = [at for path, at in zip(paths, times, strict=True) if path not in dropped]
        paths[:] = [path for path in paths if path not in dropped]
        if shared.replace(text_format.MessageToString(state).encode()):
            return


def is_latest(prefix: str, env: Env) -> bool:
    """Whether the state file beside ``prefix`` names it, so that a job would resume from it."""
    return split(_read(_state_beside(prefix, env)).model_checkpoint_path)[1] == split(prefix)[1]


def _read(shared: SharedFile[CheckpointState]) -> CheckpointState:
    return shared.read() or CheckpointState()


def _state_beside(prefix: str, env: Env) -> SharedFile[CheckpointState]:
    return SharedFile(join(split(prefix)[0], STATE_FILE), env, _parse)


def _with_latest(state: CheckpointState, prefix: str) -> bytes:
    name = split(prefix)[1]
    paths, times = list(state.all_model_checkpoint_paths), state.all_model_checkpoint_timestamps
    # TensorFlow pairs the two lists, and takes either a time for each path or none at all.
    timed = len(times) == len(paths) > 0
    history = dict(zip(paths, times, strict=True)) if timed else dict.fromkeys(paths, 0.0)
    if state.model_checkpoint_path:
        history.setdefault(state.model_checkpoint_path, state.last_preserved_timestamp)
    for spelling in (name, anchored(prefix)):
        history.pop(spelling, None)
    history[name] = time.time()
    updated = CheckpointState(
        model_checkpoint_path=name,
        all_model_checkpoint_paths=list(history),
        all_model_checkpoint_timestamps=list(history.values()) if timed else [],
        last_preserved_timestamp=state.last_preserved_timestamp,
    )
    return text_format.MessageToString(updated).encode()


def _parse(uri: str, file: RandomAccessFile) -> CheckpointState:
    kind = identify(file)
    if kind not in (Kind.STATE, Kind.TEXT, Kind.UNKNOWN, Kind.EMPTY):
        raise wrong_kind(uri, kind, "a checkpoint state file")
    state = CheckpointState()
    try:
        if kind is Kind.UNKNOWN:
            raise Damage("it is not text")
        if file.size > _MAX_BYTES:
            raise Damage("it is over 16 MiB, the limit for a state file")
        parse_text(file.read(0, file.size), state, lenient=True)
        if not state.model_checkpoint_path or "\0" in state.model_checkpoint_path:
            raise Damage("it has no usable model_checkpoint_path")
    except Damage as error:
        raise DataLossError(
            f"the state file {uri} is damaged or cut short: {error}; "
            "pass a checkpoint's prefix instead of its folder",
            filename=uri,
        ) from error
    return state


def is_absolute(named: str) -> bool:
    """Whether it is an absolute path on any system."""
    return has_scheme(named) or _ROOTED.match(named) is not None


def candidates(folder: str, named: str) -> list[str]:
    """The prefixes that a state file in ``folder`` may mean by ``named``, the best first."""
    slashed = named.replace("\\", "/")
    beside = join(folder, slashed.rpartition("/")[2])
    if not is_absolute(named):
        return list(dict.fromkeys([join(folder, named), join(folder, slashed), beside]))
    # The folder may be a copy, so what is in it wins. A file in a bucket never leads to this
    # machine's disk, nor a local file to the network.
    if scheme_of(named) == scheme_of(folder) and named != beside:
        return [beside, named]
    return [beside]
