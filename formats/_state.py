"""The ``checkpoint`` state file, which names the newest checkpoint of its folder."""

import re
import time

from google.protobuf import text_format

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._kinds import Kind, identify, wrong_kind
from tfvfs.formats._paths import anchored, has_scheme, join, scheme_of, split
from tfvfs.formats._protos.bundle_pb2 import CheckpointState
from tfvfs.formats._text import parse_text
from tfvfs.formats._updating import SharedFile
from tfvfs.plugins import Env
from tfvfs.status import DataLossError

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
