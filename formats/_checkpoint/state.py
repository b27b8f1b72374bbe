"""The ``checkpoint`` state file, which names its folder's newest and lists the others."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from google.protobuf import text_format

from tfvfs._system import anchored, layouts, scheme_of, starting_again
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._paths import has_scheme, join, split
from tfvfs.formats._protos.bundle_pb2 import CheckpointState
from tfvfs.formats._text import parse_text
from tfvfs.plugins import Env
from tfvfs.status import DataLossError

STATE_FILE = layouts.STATE_FILE
_MAX_BYTES = 16 << 20
_ROOTED = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
_NOTE = "# tfvfs 1: cut short: "  # Then a list in JSON. TensorFlow passes over a comment.


@dataclass
class State:
    """``history`` gives the time of each path, oldest first. ``cut_short`` has those whose savers
    died before they returned, and which may therefore be saved again."""

    latest: str = ""
    history: dict[str, float] = field(default_factory=dict)
    is_timed: bool = False
    last_preserved: float = 0
    cut_short: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return list(self.history)

    def is_latest(self, name: str) -> bool:
        return split(self.latest)[1] == name

    def text(self) -> bytes:
        message = CheckpointState(
            model_checkpoint_path=self.latest,
            all_model_checkpoint_paths=self.paths,
            all_model_checkpoint_timestamps=self.history.values() if self.is_timed else [],
            last_preserved_timestamp=self.last_preserved,
        )
        noted = [name for name in self.cut_short if name in self.history]
        note = f"{_NOTE}{json.dumps(noted)}\n" if noted else ""
        return (text_format.MessageToString(message) + note).encode()


def read_state(uri: str, file: RandomAccessFile) -> str:
    """The prefix that it names, as it was written."""
    return _parse(uri, file).model_checkpoint_path


def read_beside(prefix: str, env: Env) -> State:
    """An empty one if there is no file."""

    def read() -> State:
        file = env.find_file(uri := _beside(prefix), fresh=True)
        with file or contextlib.nullcontext():
            return _state(uri, file)

    return starting_again(read, 200)


def record_latest(
    prefix: str, env: Env, adopted: Mapping[str, bool], confirm: Callable[[], None]
) -> State:
    """Make the state file beside ``prefix`` name it, after the checkpoints that it has listed.

    Those of ``adopted`` that it lacks become its oldest. Each says whether it may be saved again.
    ``confirm`` raises if the files at ``prefix`` are no longer ours.
    """
    uri, name, state = _beside(prefix), split(prefix)[1], State()

    def change(file: RandomAccessFile | None) -> bytes:
        nonlocal state
        state = _state(uri, file)
        confirm()
        if state.latest:
            state.history.setdefault(state.latest, state.last_preserved)
        new = [one for one in adopted if one not in state.history]
        state.history = dict.fromkeys(new, state.last_preserved) | state.history
        cut_short = [*state.cut_short, *(one for one in new if adopted[one])]
        state.cut_short = [one for one in cut_short if one != name]
        for spelling in (name, anchored(prefix)):
            state.history.pop(spelling, None)
        state.latest, state.history[name] = name, time.time()
        return state.text()

    env.update_file(uri, change)
    return state


def drop_from_history(
    prefix: str, env: Env, is_dropped: Callable[[str], bool], confirm: Callable[[], None]
) -> None:
    uri = _beside(prefix)

    def change(file: RandomAccessFile | None) -> bytes | None:
        state = _state(uri, file)
        if not (dropped := [path for path in state.paths if is_dropped(path)]):
            return None
        confirm()
        for path in dropped:
            del state.history[path]
        return state.text()

    env.update_file(uri, change)


def _beside(prefix: str) -> str:
    return join(split(prefix)[0], STATE_FILE)


def _state(uri: str, file: RandomAccessFile | None) -> State:
    if file is None:
        return State()
    message = _parse(uri, file)
    paths, times = message.all_model_checkpoint_paths, message.all_model_checkpoint_timestamps
    # TensorFlow pairs the two lists, and takes either a time for each path or none at all.
    is_timed = len(times) == len(paths) > 0
    history = dict(zip(paths, times, strict=True)) if is_timed else dict.fromkeys(paths, 0.0)
    cut_short: list[str] = []
    with contextlib.suppress(ValueError, TypeError):
        note = file.read(0, file.size).partition(_NOTE.encode())[2].partition(b"\n")[0]
        cut_short = [*map(str, json.loads(note))]
    latest, preserved = message.model_checkpoint_path, message.last_preserved_timestamp
    return State(latest, history, is_timed, preserved, cut_short)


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
