"""What the names of files tell: which are ours, which point to others, and which make one model.

A name is a path with slashes. Nothing here touches a store.
"""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

OURS = ".tfvfs-"
STATE_FILE = "checkpoint"
STEP_MARKER = "tfvfs-step.json"

_BUNDLE = re.compile(r"(.+)\.(index|meta|data-\d{5,}-of-\d{5,})", re.DOTALL)
_WEIGHTS = re.compile(
    r"(?P<stem>.+?)(?P<variant>\.[a-z]\w*)??(-\d{5,}-of-(?P<count>\d{5,}))?(?P<late>\.[a-z]\w*)??"
    r"\.(?P<format>safetensors|bin)(?P<index>\.index(?P<last>\.\w+)?\.json)?",
    re.DOTALL,
)
_SAVED_IN_BOTH_FORMATS = ("model", "adapter_model", "diffusion_pytorch_model")

# Within a folder, a pointer is written after those of a lower rank.
_RANKS = {
    ".metadata": 1,
    "config.json": 2,
    "adapter_config.json": 2,
    "saved_model.pb": 2,
    "saved_model.pbtxt": 2,
    "trainer_state.json": 3,
    "model_index.json": 3,
    "_CHECKPOINT_METADATA": 3,
    "commit_success.txt": 4,
    "_SUCCESS": 4,
    STEP_MARKER: 5,
}
_NAME_THE_LATEST = (STATE_FILE, "latest")  # TensorFlow's, and DeepSpeed's.
_HEAD_A_TREE = (
    *("saved_model.pb", "saved_model.pbtxt", "model_index.json"),
    *("_CHECKPOINT_METADATA", STEP_MARKER),
)
_HEAD_A_FOLDER = (".metadata", "trainer_state.json")
_CONFIGS = ("config.json", "adapter_config.json")
# The subfolders of FSDP's, DeepSpeed's and sentence-transformers' models.
_PART_OF_ITS_PARENT = re.compile(r"(pytorch_model_fsdp_|optimizer_|global_step)\d+|\d+_[A-Z]\w*")
_LOG_FOLDERS = {"logs", "runs", "tensorboard", "wandb", ".git", ".cache"}
_LOG = re.compile(
    r".*\.(log|out|err|tmp|lock|pid)|.*\.tfevents\..*|(.*[_-])?(log|metrics)\.(csv|jsonl|txt)"
)


def split(name: str) -> tuple[str, str]:
    """The folder, with its final slash, and the last part."""
    cut = name.rfind("/") + 1
    return name[:cut], name[cut:]


def folders_above(name: str) -> Iterable[str]:
    """The nearest first, without their final slashes."""
    while name := name.rpartition("/")[0]:
        yield name


def is_ours(name: str) -> bool:
    """Whether it is one of our own working files, or lies in one of our own folders."""
    return name.startswith(OURS) or f"/{OURS}" in name


@dataclass(frozen=True)
class Weights:
    """A file of weights as Hugging Face's libraries name it, or the index of such files."""

    stem: str
    variant: str
    format: str
    shards: int | None
    is_index: bool


def weights(name: str) -> Weights | None:
    folder, last = split(name)
    if not last.endswith((".safetensors", ".bin", ".json")):
        return None
    if (found := _WEIGHTS.fullmatch(last)) is None:
        return None
    stem = "model" if found["stem"] == "pytorch_model" else found["stem"]
    if found["format"] == "bin" and not (found["count"] or stem in _SAVED_IN_BOTH_FORMATS):
        return None  # Any kind of data may end in .bin.
    variant = found["variant"] or found["late"] or found["last"] or ""
    shards = int(found["count"]) if found["count"] else None
    return Weights(folder + stem, variant, found["format"], shards, bool(found["index"]))


def bundle_prefix(name: str) -> str | None:
    """The prefix of the TensorFlow checkpoint that has a file of this name."""
    found = _BUNDLE.fullmatch(name) if name.endswith(("x", "a")) or name[-1:].isdigit() else None
    return found[1] if found else None


def is_bundle_shard(name: str) -> bool:
    return name[-1:].isdigit() and bundle_prefix(name) is not None


def stem(name: str) -> str:
    """The same for all files that could be taken for one checkpoint."""
    name = bundle_prefix(name) or name
    return found.stem if (found := weights(name)) else name


def claim(name: str) -> str:
    """Two writers are rivals if they have a claim in common. Ranks may each write a shard."""
    found = weights(name)
    return name if found and found.shards else stem(name)


def tag(name: str) -> str:
    """A short form of the name's claim, for use in the name of a working file."""
    import hashlib

    return hashlib.sha256(claim(split(name)[1]).encode(errors="surrogatepass")).hexdigest()[:12]


def _rank(name: str) -> int:
    if name.endswith(".index") or (name.endswith(".json") and ".index." in split(name)[1]):
        return 1
    return _RANKS.get(split(name)[1], 0)


def names_the_latest(name: str) -> bool:
    return split(name)[1] in _NAME_THE_LATEST


def is_pointer(name: str) -> bool:
    """Whether readers find other files by it, or take it as the sign that those are complete."""
    return names_the_latest(name) or _rank(name) > 0


def heads_a_model(name: str) -> bool:
    """Whether it is a pointer without which the files that it names are not loaded."""
    return _rank(name) not in (0, 4)


def is_of_a_model(name: str) -> bool:
    return is_pointer(name) or name.endswith(".distcp") or stem(name) != name


def may_be_a_sample(name: str) -> bool:
    """Whether data sets use such names too, and no reader needs another file beside it."""
    if (found := weights(name)) is None:
        return name.endswith(".meta")
    return not (found.shards or found.is_index or split(found.stem)[1] in _SAVED_IN_BOTH_FORMATS)


def is_found_by_an_index(name: str) -> bool:
    """Whether it is a shard, which is never loaded unless an index lists it."""
    return name.endswith(".distcp") or bool(getattr(weights(name), "shards", None))


def files_of_a_step(marker: bytes) -> list[str]:
    """The names that a step's marker lists. A damaged one has none."""
    import json

    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return list(json.loads(marker)["step"]["files"].keys())
    return []


def is_incidental(name: str) -> bool:
    """Whether it is a log or a passing file. The name starts at the folder of a model or a run."""
    is_log = name.partition("/")[0] in _LOG_FOLDERS or _LOG.fullmatch(split(name)[1])
    return bool(is_log) and not is_of_a_model(name)


def stage(name: str) -> tuple[int, int, int]:
    """Files are written in the order of their stages, so that a pointer follows what it names."""
    if name.endswith(STEP_MARKER):  # It follows even a state file in its step.
        return 3, -name.count("/"), 0
    if not is_pointer(name):
        return 0, name.endswith((".json", ".pb")), 0  # Other programs' manifests look like this.
    return 1 + names_the_latest(name), -name.count("/"), _rank(name)


def in_stages(names: Iterable[str]) -> list[list[str]]:
    stages: dict[tuple[int, int, int], list[str]] = {}
    for name in names:
        stages.setdefault(stage(name), []).append(name)
    return [stages[key] for key in sorted(stages)]


def may_name(pointer: str, name: str) -> bool:
    """Whether a reader of ``pointer`` may need the file ``name``."""
    if bundle_prefix(pointer):
        return stem(pointer) == stem(name)
    folder = split(pointer)[0]
    if not (is_pointer(pointer) and name.startswith(folder)):
        return False
    return pointer.endswith(STEP_MARKER) or not is_incidental(name[len(folder) :])


def models(names: Collection[str]) -> list[list[str]]:
    """The groups of files that are loaded together."""
    trees, folders, configured, weighted = set(), set(), set(), set()
    for name in names:
        folder, last = split(name)
        if last in _HEAD_A_TREE:
            trees.add(folder)
        elif last in _CONFIGS:
            configured.add(folder)
        elif found := weights(name):
            if found.is_index:
                folders.add(folder)
            elif split(found.stem)[1] in _SAVED_IN_BOTH_FORMATS:
                weighted.add(folder)
        elif last in _HEAD_A_FOLDER:
            folders.add(folder)
    folders |= configured & weighted
    steps = {name for name in names if name.endswith(STEP_MARKER)}
    groups: dict[str, list[str]] = {}
    for name in (name for name in names if not names_the_latest(name)):
        above = ["", *(f"{one}/" for one in reversed([*folders_above(name)]))] if trees else []
        home = next((one for one in above if one in trees), None)
        outer, inner = split((folder := split(name)[0])[:-1])
        if home is None and outer in folders and _PART_OF_ITS_PARENT.fullmatch(inner):
            home = outer
        elif home is None and folder in folders:
            home = folder
        if home is not None:
            if home + STEP_MARKER in steps or not is_incidental(name[len(home) :]):
                groups.setdefault(home, []).append(name)
        elif stem(name) != name:
            groups.setdefault(stem(name), []).append(name)
    return list(groups.values())


def rival_weights(new: Iterable[str], staying: Iterable[str]) -> list[str]:
    """The ``staying`` files that hold the same weights as the ``new`` ones, in another layout."""
    layouts: dict[tuple[str, str], list[Weights]] = {}
    for one in filter(None, map(weights, new)):
        layouts.setdefault((one.stem, one.variant), []).append(one)

    def fits(old: Weights, ours: list[Weights]) -> bool:
        alike = [one for one in ours if one.format == old.format]
        if old.is_index:
            return any(one.shards or one.is_index for one in alike)
        if old.shards and not any(one.shards for one in alike):
            return any(one.is_index for one in alike)
        return any(one.shards == old.shards and not one.is_index for one in alike)

    return sorted(
        name
        for name in staying
        if (old := weights(name))
        and (ours := layouts.get((old.stem, old.variant)))
        and not fits(old, ours)
    )
