"""Recognising other libraries' checkpoints, so that their folder is never said to have none."""

import contextlib
import itertools
import json
import re

from tfvfs._system import layouts
from tfvfs.formats._paths import join, listed, numeric_order
from tfvfs.plugins import Env
from tfvfs.status import FailedPreconditionError, NotFoundError, StatusError

_DEPTH = 5  # Lightning saves to logs/<name>/version_0/checkpoints/.
_MOST_ENTRIES = 100_000
_ORBAX = "_CHECKPOINT_METADATA"
_FINISHED = (".metadata", "trainer_state.json", "commit_success.txt")
_PARTS = (*_FINISHED, _ORBAX, "_METADATA", "manifest.ocdbt")
_ANYWHERE = (".ckpt", ".distcp")
_WEIGHTS = (".safetensors", ".pt", ".pth", ".pth.tar", ".keras", ".weights.h5", ".msgpack")
_HOLDS_CHECKPOINTS = re.compile(r"(.*(ckpt|checkpoint|step|epoch|iter|last|best).*|\d+)", re.I)


def parts_in(folder: str, env: Env) -> list[str]:
    """The files under a folder that look like a checkpoint, or a part of one."""

    def unlisted(error: StatusError) -> None:
        if not (isinstance(error, PermissionError) and "lost+found" in error.message):
            raise error

    with contextlib.suppress(NotFoundError, NotADirectoryError):
        entries = env.scan(folder, max_depth=_DEPTH, stats=False, on_error=unlisted)
        names = [e.name for e in itertools.islice(entries, _MOST_ENTRIES) if _is_part(e.name)]
        pending = env.pending_files(folder) if names else {}
        return [name for name in names if pending.get(name, True)]
    return []


def newest_step(folder: str, parts: list[str], env: Env) -> str:
    """The newest finished step of torch.distributed.checkpoint, Trainer or Orbax.
    FAILED_PRECONDITION if it is not clear which one that is."""
    inside: dict[str, set[str]] = {}
    for top, _, rest in (name.partition("/") for name in parts):
        inside.setdefault(top, set()).add(rest)
    tops = sorted(inside, key=numeric_order)
    steps = [top for top in tops if any(inside[top]) and re.search(r"\d", top) and "tmp" not in top]
    if len({re.sub(r"\d+", "", step) for step in steps}) == 1:
        for step in reversed(steps):
            if _is_finished(join(folder, step), inside[step], env):
                return join(folder, step)
    raise FailedPreconditionError(
        f"{folder} has {listed(tops)}, which look like checkpoints, and no state file says which "
        "is the newest that is finished; pass the one that you mean, or resume with the library "
        "that saved them",
        filename=folder,
    )


def _is_part(name: str) -> bool:
    *folders, last = name.split("/")
    if layouts.is_ours(name) or last.startswith("._"):
        return False
    if last in _PARTS or last.endswith(_ANYWHERE) or ".orbax-checkpoint-tmp" in last:
        return True
    # A run may also hold its data, or the model that it starts from.
    is_placed = not folders or any(map(_HOLDS_CHECKPOINTS.fullmatch, folders))
    is_weights = last.endswith(_WEIGHTS) or layouts.weights(last) is not None
    is_bundle = bool(folders) and layouts.is_bundle_shard(last)
    return is_placed and (is_weights or is_bundle)


def _is_finished(step: str, names: set[str], env: Env) -> bool:
    if not names.isdisjoint(_FINISHED):
        return True
    if _ORBAX not in names:
        return False
    with contextlib.suppress(NotFoundError, ValueError, AttributeError):
        return bool(json.loads(env.read_bytes(join(step, _ORBAX))).get("commit_timestamp_nsecs"))
    return False
