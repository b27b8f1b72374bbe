"""Recognising other libraries' checkpoints, so that their folder is never said to have none."""

import contextlib
import itertools
import json
import re

from tfvfs._system import layouts
from tfvfs.formats._paths import join, listed, numeric_order
from tfvfs.formats._steps.marker import DCP_DATA, STEP_NAME, is_a_leftover
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, FailedPreconditionError, NotFoundError, StatusError

_DEPTH = 5  # Lightning saves to logs/<name>/version_0/checkpoints/.
_MOST_ENTRIES = 100_000
_ORBAX = "_CHECKPOINT_METADATA"
_FINISHED = (".metadata", "trainer_state.json", "commit_success.txt")
_PARTS = (*_FINISHED, _ORBAX, "_METADATA", "manifest.ocdbt")
_ANYWHERE = (".ckpt", ".distcp", "_model_states.pt")
_WEIGHTS = (".safetensors", ".pt", ".pth", ".pth.tar", ".keras", ".weights.h5", ".msgpack")
_WEIGHTS_OR_DATA = (".h5", ".hdf5", ".npz", ".pkl", ".tar")
_HOLDS_CHECKPOINTS = re.compile(
    r".*(ckpt|checkpoint|step|epoch|iter|last|best).*|(model[-_]?)?\d+|final", re.I
)
_NAMES_A_CHECKPOINT = re.compile(
    r"(.*[-_.])?(ckpt|checkpoint|epoch|last|best|weights|model[-_]?\d)(?![a-z]).*", re.I
)
_KERAS = re.compile(r"(\w*models?/)?[^/]*(\.keras|(model|\d-\d+\.\d)[^/]*\.(h5|hdf5))", re.I)
_MAY_BE_THE_NEWEST = re.compile(r"(.*[-_])?(last|latest|final)([-_].*)?", re.I)
_SCORE = re.compile(r"(?<!epoch)(?<!epoch.)(?<!\d)\d+\.\d+")  # It tells no order.
_FLAX = re.compile(r"checkpoint_\d+")
_SCANS = 20


def parts_in(folder: str, env: Env) -> list[str]:
    """The files under a folder that look like a checkpoint, or a part of one. A step that is being
    rotated can slip through one scan, so it takes two that agree to say that there is none."""
    before: set[str] = set()
    for _ in range(_SCANS):
        names, folders = _scan(folder, env, _DEPTH)
        if names:
            pending = env.pending_files(folder)
            for step in filter(STEP_NAME.fullmatch, {name.partition("/")[0] for name in names}):
                inside = env.pending_files(join(folder, step)).items()
                pending |= {f"{step}/{name}": entry for name, entry in inside}
            return [name for name in names if pending.get(name, True)]
        if before <= folders and (before or not folders):
            return []
        before = folders
    raise AbortedError(f"the folders in {folder} keep changing; try again", filename=folder)


def others_finished(run: str, env: Env) -> list[str]:
    """What looks like a checkpoint in the folder of a Run that has no finished step."""
    tops = set()
    with contextlib.suppress(NotFoundError):
        tops |= {*filter(layouts.is_bundle_shard, env.get_children(run))}
    for top, _, rest in (name.partition("/") for name in parts_in(run, env)):
        if not (STEP_NAME.fullmatch(top) and is_a_leftover(rest)):
            tops.add(top)
    return sorted(tops, key=numeric_order)


def _scan(top: str, env: Env, depth: int, start: str = "") -> tuple[list[str], set[str]]:
    """The parts, and the folders."""

    def unlisted(error: StatusError) -> None:
        is_private = isinstance(error, PermissionError) and "lost+found" in error.message
        if not (is_private or isinstance(error, NotFoundError)):
            raise error

    names, folders = [], set()
    with contextlib.suppress(NotFoundError, NotADirectoryError):
        entries = env.scan(top, max_depth=depth, stats=False, on_error=unlisted)
        for entry in itertools.islice(entries, _MOST_ENTRIES):
            name, left = start + entry.name, depth - 1 - entry.name.count("/")
            if _is_part(name) and not (entry.is_directory and _FLAX.fullmatch(entry.name)):
                names.append(name)
            elif entry.is_link and left and _HOLDS_CHECKPOINTS.fullmatch(layouts.split(name)[1]):
                names += _scan(join(top, entry.name), env, left, f"{name}/")[0]
            if entry.is_directory and not layouts.is_ours(name):
                folders.add(name)
    return names, folders


def newest_step(folder: str, parts: list[str], env: Env) -> str:
    """The newest finished step of torch.distributed.checkpoint, Trainer or Orbax.
    FAILED_PRECONDITION if it is not clear which one that is."""
    inside: dict[str, set[str]] = {}
    for top, _, rest in (name.partition("/") for name in parts):
        inside.setdefault(top, set()).add(rest)
    tops = sorted(inside, key=numeric_order)
    steps = [top for top in tops if any(inside[top]) and re.search(r"\d", top) and "tmp" not in top]
    kinds = {re.sub(r"\d+", "", step) for step in steps}
    counted = {_SCORE.sub("", step): step for step in steps}
    lasts = {
        env.canonical_uri(join(folder, top))
        for top in {*filter(_MAY_BE_THE_NEWEST.fullmatch, tops)} - {*steps}
        if _is_finished(join(folder, top), inside[top], env)
    }
    # seed1 and seed2 are no steps.
    if len(kinds) == 1 and len(counted) == len(steps) and _HOLDS_CHECKPOINTS.fullmatch(steps[0]):
        for step in (counted[key] for key in sorted(counted, key=numeric_order, reverse=True)):
            uri, names = join(folder, step), inside[step]
            if _is_finished(uri, names, env):
                if lasts and lasts != {env.canonical_uri(uri)}:
                    break
                pending = env.pending_files(uri)
                if all(pending.get(name, True) for name in names & {*_FINISHED, _ORBAX}):
                    return uri
            elif any(name.endswith("/.metadata") for name in names) and not any(
                "trainer_state.json" in others for others in inside.values()
            ):
                break  # It is saved in parts, and nothing says how many there are.
    raise FailedPreconditionError(
        f"{folder} has {listed(tops)}, which look like checkpoints, and no state file says which "
        "is the newest that is finished; pass the one that you mean, or resume with the library "
        "that saved them",
        filename=folder,
    )


def _is_part(name: str) -> bool:
    *folders, last = name.split("/")
    if layouts.is_ours(name) or last.startswith("._") or DCP_DATA.fullmatch(last):
        return False
    if last in _PARTS or last.endswith(_ANYWHERE) or ".orbax-checkpoint-tmp" in last:
        return True
    if _FLAX.fullmatch(last):
        return True
    is_named = last.endswith(_WEIGHTS + _WEIGHTS_OR_DATA) and _NAMES_A_CHECKPOINT.fullmatch(last)
    if is_named or _KERAS.fullmatch(name):
        return not any(folder.startswith(("pretrained", "data")) for folder in folders)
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
