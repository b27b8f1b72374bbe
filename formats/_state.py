"""The ``checkpoint`` state file, which names the newest checkpoint of its folder."""

import re

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._kinds import Kind, identify, wrong_kind
from tfvfs.formats._paths import has_scheme, join, scheme_of
from tfvfs.formats._protos.bundle_pb2 import CheckpointState
from tfvfs.formats._text import parse_text
from tfvfs.status import DataLossError

STATE_FILE = "checkpoint"
_ROOTED = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


def read_state(uri: str, file: RandomAccessFile) -> str:
    """The prefix that it names, as it was written."""
    kind = identify(file)
    if kind not in (Kind.STATE, Kind.TEXT, Kind.UNKNOWN, Kind.EMPTY):
        raise wrong_kind(uri, kind, "a checkpoint state file")
    state = CheckpointState()
    try:
        if kind is Kind.UNKNOWN:
            raise Damage("it is not text")
        parse_text(file.read(0, file.size), state, lenient=True)
        if not state.model_checkpoint_path or "\0" in state.model_checkpoint_path:
            raise Damage("it has no usable model_checkpoint_path")
    except Damage as error:
        raise DataLossError(
            f"the state file {uri} is damaged or cut short: {error}; "
            "pass a checkpoint's prefix instead of its folder",
            filename=uri,
        ) from error
    return state.model_checkpoint_path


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
