"""From what a user passes to the index of one checkpoint."""

import contextlib
import re

from tfvfs._system import Uri, given, scheme_of
from tfvfs.formats._checkpoint.foreign import newest_step, parts_in
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.names import one_slash_before_name
from tfvfs.formats._checkpoint.pinned import PinnedFiles
from tfvfs.formats._checkpoint.state import (
    STATE_FILE,
    candidates,
    is_absolute,
    read_beside,
    read_state,
)
from tfvfs.formats._checkpoint.v1 import V1_SHARD, V1Checkpoint, find_v1
from tfvfs.formats._file_types import Kind, identify, wrong_kind
from tfvfs.formats._graph.versions import MODEL_FILES, open_newest_version
from tfvfs.formats._paths import is_top_level, join, listed, numeric_order, shown, split
from tfvfs.formats._safetensors.reading import INDEX_NAME, Safetensors, is_shard, weight_map
from tfvfs.formats._searching import FileSearch, settled
from tfvfs.formats._steps.finding import latest_step, step_folder
from tfvfs.formats._steps.marker import MARKER, STEP_NAME
from tfvfs.formats._steps.tensors import StepTensors, find_marker
from tfvfs.plugins import Env, default_env
from tfvfs.status import DataLossError, FailedPreconditionError, InvalidArgumentError, NotFoundError

BUNDLE_SUFFIX = re.compile(r"\.(index|data-\d{5,}-of-\d{5,})\Z")
_SHARD = re.compile(r"(.*)\.data-\d{5,}-of-\d{5,}", re.DOTALL)
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")

_V1_NAME = re.compile(r".*\.ckpt(-\d+)?", re.DOTALL)

Found = Index | PinnedFiles


def latest_checkpoint(folder: Uri, *, env: Env | None = None) -> str | None:
    """The prefix of the checkpoint that ``load_checkpoint(folder)`` opens. For a folder of the
    steps of a Run, torch.distributed.checkpoint, Trainer or Orbax, it is the newest finished step.

    None means that there is none, so training may start afresh. Any doubt is an error: a denial, a
    missing bucket, a damaged state file or index, or checkpoints of any library of which none is
    clearly the newest. A folder that does not exist has none.
    """
    folder = given(folder)
    folder = one_slash_before_name(folder) if folder.endswith("/") else folder
    return settled(default_env() if env is None else env, lambda files: _latest(folder, files))


def _latest(folder: str, files: FileSearch) -> str | None:
    search = _Search(files)
    named = search.read_state(folder)
    index: Found | None = (
        search.unnamed_in(folder) if named is None else search.named_in(folder, named)
    )
    if index is None and named is None:
        index = search.v1_in(folder)
    if index is not None:
        return index.prefix
    files.raise_if_denied("a checkpoint", folder)
    if named is not None:
        out_of_reach = is_absolute(named) and scheme_of(named) not in ("file", scheme_of(folder))
        if out_of_reach or search.checkpoints_in(folder):
            raise search.dangling(folder, named)
    elif search.index_unless_foreign(folder) is not None:
        raise FailedPreconditionError(
            f"{folder} is a checkpoint's prefix; latest_checkpoint takes the folder that holds it",
            filename=folder,
        )
    if index := search.behind_doubled_slash(folder):
        return index.prefix
    if bucket := files.missing_bucket(folder):
        raise NotFoundError(
            f"cannot tell whether {folder} has a checkpoint: there is no bucket {bucket}",
            filename=folder,
        )
    has_steps = any(map(STEP_NAME.fullmatch, files.children(folder)))
    if has_steps and (step := latest_step(folder, files.env)) is not None:
        return step_folder(folder, step)
    if own := search.step_at(folder):
        return own.prefix
    if not (parts := parts_in(folder, files.env)):
        return None
    is_one_model = all("/" not in name and ".safetensors" in name for name in parts)
    if is_one_model and (model := search.safetensors_in(folder)):
        return model.prefix
    return newest_step(folder, parts, files.env)


def find_index(uri: str, env: Env) -> Found:
    """The index of the checkpoint that ``uri`` means."""
    if (tidy := one_slash_before_name(uri)) != uri:
        try:
            return find_index(tidy, env)
        except NotFoundError as missing:
            with contextlib.suppress(NotFoundError, InvalidArgumentError):
                return _find_index(uri, env)  # Another program has kept the doubled slash.
            raise missing from None
    return _find_index(uri, env)


def _find_index(uri: str, env: Env) -> Found:
    return settled(env, lambda files: _search_for(uri, files))


def _search_for(uri: str, files: FileSearch) -> Found:
    search = _Search(files)
    if (uri.endswith(".safetensors") or INDEX_NAME.fullmatch(uri)) and (
        file := search.files.open(uri)
    ):
        with file:
            return Safetensors(uri, file, files)
    if model := search.sharded_at(uri):
        return model
    stem = BUNDLE_SUFFIX.sub("", uri) if BUNDLE_SUFFIX.search(uri) else uri.removesuffix(".meta")
    if stem != uri and (index := search.index_unless_foreign(stem)):
        return index
    if stem + ".meta" == uri and (old := search.v1_at(stem)):
        return old
    # As in TensorFlow, a folder wins over a prefix of the same name.
    if (named := search.read_state(uri)) is not None:
        return search.follow(uri, named)
    if index := search.index_unless_foreign(uri) or search.unnamed_in(uri):
        return index

    folder, name = split(uri)
    if name and (file := search.files.open(uri)):
        with file:
            if (kind := identify(file)) is Kind.STATE or name == STATE_FILE:
                return search.follow(folder, read_state(uri, file))
            if kind is Kind.SAFETENSORS and not _SHARD.fullmatch(uri):
                return Safetensors(uri, file, files)
        if kind is Kind.V1_CHECKPOINT and (old := search.v1_at(uri)):
            return old
        if not _SHARD.fullmatch(uri):
            raise wrong_kind(uri, kind, "a checkpoint")
        raise NotFoundError(
            f"cannot read the shard {uri} without {stem}.index; copy that beside it", filename=uri
        )
    if found := search.step_at(uri) or search.safetensors_in(uri):
        return found
    if old := search.v1_at(uri) or search.v1_in(uri):
        return old
    search.files.raise_if_denied("a checkpoint", uri)
    if index := search.behind_doubled_slash(uri):
        return index
    if _is_dcp(names := files.children(uri)):
        raise InvalidArgumentError(
            f"{uri} is a checkpoint of torch.distributed.checkpoint (DCP); load it with dcp.load, "
            "or convert it with torch.distributed.checkpoint.format_utils",
            filename=uri,
        )
    if MARKER in names:
        raise InvalidArgumentError(
            f"{uri} is a step of a Run that holds another library's files, {listed(names)}; read "
            "it with run.local_path",
            filename=uri,
        )
    if any(map(STEP_NAME.fullmatch, names)) and (step := latest_step(uri, files.env)) is not None:
        return _search_for(step_folder(uri, step), files)
    raise NotFoundError(f"no checkpoint at {uri}{search.hint(uri)}", filename=uri)


def _is_dcp(names: list[str]) -> bool:
    return any(n.endswith(".distcp") for n in names) and any(n.endswith(".metadata") for n in names)


def _no_index(folder: str, shard: str) -> NotFoundError:
    return NotFoundError(
        f"{folder} has shards such as {shown(shard)}, and no .safetensors.index.json that lists "
        "them; copy that beside them, or pass the one file that you mean",
        filename=folder,
    )


class _Search:
    """The places where a checkpoint may be. Each costs a request or two on an object store."""

    def __init__(self, files: FileSearch) -> None:
        self._env, self.files = files.env, files
        self._sharded: dict[str, set[str]] = {}

    def index_at(self, prefix: str) -> Index | None:
        # A bucket's name with ".index" added is somebody else's bucket.
        if not split(prefix)[1] or (is_top_level(prefix) and self.files.may_be_directory(prefix)):
            return None
        if (file := self.files.open(prefix + ".index")) is None:
            return None
        with file:
            return Index(prefix + ".index", file, self.files)

    def read_state(self, folder: str) -> str | None:
        uri = join(folder, STATE_FILE)
        if (file := self.files.open(uri)) is None:
            return None
        with file:
            return read_state(uri, file)

    def named_in(self, folder: str, named: str) -> Found | None:
        """The checkpoint that the folder's state file names."""
        for prefix in candidates(folder, named):
            if index := self.index_at(prefix):
                return index
            # Safetensors and a V1 checkpoint are a file at the prefix itself.
            if file := self.files.open(prefix):
                with file:
                    if is_shard(prefix):
                        return self.model_of(prefix)
                    if prefix.endswith(".safetensors") or identify(file) is Kind.SAFETENSORS:
                        return Safetensors(prefix, file, self.files)
                    if (kind := identify(file)) is not Kind.V1_CHECKPOINT:
                        raise wrong_kind(prefix, kind, "a checkpoint's prefix")
            if other := self.sharded_at(prefix) or self.v1_at(prefix):
                return other
        return self.behind_doubled_slash(folder, named)

    def sharded_at(self, uri: str) -> Safetensors | None:
        """The model that was saved under this name, and turned out to need shards."""
        if uri.endswith(".safetensors") and (file := self.files.open(index := f"{uri}.index.json")):
            with file:
                return Safetensors(index, file, self.files)
        return None

    def step_at(self, folder: str) -> StepTensors | None:
        """A step that ``Run.save`` has written."""
        if MARKER in self.files.children(folder) and (marker := find_marker(folder, self.files)):
            return StepTensors(folder, marker, self.files) if marker.kind == "state" else None
        return None

    def model_of(self, shard: str) -> Safetensors:
        """The model whose index, beside the shard, lists it."""
        folder, name = split(shard)
        for index in filter(INDEX_NAME.fullmatch, self.files.children(folder)):
            if not index.startswith("._") and (file := self.files.open(uri := join(folder, index))):
                with file:
                    model = Safetensors(uri, file, self.files)
                if name in (split(place)[1] for place in model.uris):
                    return model
        raise _no_index(folder, name)

    def behind_doubled_slash(self, folder: str, named: str | None = None) -> Index | None:
        """The checkpoint that was saved as ``folder//name`` by a writer that kept both slashes."""
        if not self._env.capabilities(scheme_of(folder)).object_store:
            return None
        doubled = folder.rstrip("/") + "//"
        with contextlib.suppress(InvalidArgumentError):  # The store may have no such keys.
            named = named or self.read_state(doubled)
            return self.index_at(doubled + split(named)[1]) if named else None
        return None

    def follow(self, folder: str, named: str) -> Found:
        if index := self.named_in(folder, named):
            return index
        self.files.raise_if_denied(f"the checkpoint {named!r}", folder)
        raise self.dangling(folder, named)

    def unnamed_in(self, folder: str) -> Index | None:
        """The checkpoint of a folder with no state file: a SavedModel's, or the only one."""
        if index := self.index_at(join(folder, "variables/variables")):
            return index
        prefixes = self.prefixes_in(folder)
        if len(prefixes) > 1:
            raise FailedPreconditionError(
                f"{folder} has {listed(prefixes)}, and no state file says which is the newest; "
                f"pass the prefix of one, such as {join(folder, shown(prefixes[-1]))}",
                filename=folder,
            )
        if prefixes:
            return self.index_at(join(folder, prefixes[0]))
        if version := self.newest_version(folder):
            return self.index_at(join(version, "variables/variables"))
        # A role that may not list can still read a SavedModel's variables/ folder.
        return self.index_at(join(folder, "variables")) if self.files.denied else None

    def safetensors_in(self, folder: str) -> Safetensors | None:
        """The model in a folder as Hugging Face's libraries save it, or else its only file."""
        names = [name for name in self.files.children(folder) if not name.startswith("._")]
        files = [name for name in names if name.endswith(".safetensors")]
        shards = list(filter(is_shard, files))
        indexes = list(filter(INDEX_NAME.fullmatch, names))
        whole = sorted({*indexes, *files} - {*shards})
        if indexes and len(whole) > 1:
            whole = sorted({*whole} - self._listed_by(folder, indexes))
        usual = [name for name in _USUAL_NAMES if name in whole or self.files.denied]
        if shards and not indexes and not usual:  # Any other file here is a part of the model too.
            raise _no_index(folder, shards[0])
        if len(whole) > 1 and len(usual) != 1:
            raise FailedPreconditionError(
                f"{folder} has {listed(whole)}; pass the one that you mean", filename=folder
            )
        for name in usual or whole:
            if file := self.files.open(uri := join(folder, name)):
                with file:
                    return Safetensors(uri, file, self.files)
        return None

    def _listed_by(self, folder: str, indexes: list[str]) -> set[str]:
        names = set()
        for uri in (join(folder, name) for name in indexes):
            if file := self.files.open(uri):
                with file:
                    names |= {name.removeprefix("./") for name in weight_map(uri, file).values()}
        return names

    def newest_version(self, folder: str) -> str | None:
        if MODEL_FILES & set(self.files.children(folder)):
            return None
        if (found := open_newest_version(folder, self.files)) is None:
            return None
        found[1].close()
        return split(found[0])[0]

    def prefixes_in(self, folder: str) -> list[str]:
        """The names of the folder's checkpoints, with their numbers in order."""
        # macOS puts a "._" file beside each file on a disk that cannot keep its attributes.
        names = [name for name in self.files.children(folder) if not name.startswith("._")]
        indexes = {name.removesuffix(".index") for name in names if name.endswith(".index")}
        found = {name for name in indexes if self._has_shards(join(folder, name))}
        # Other programs write .index files too.
        found = found or {name for name in indexes if self._is_index(join(folder, name))}
        return sorted(found, key=numeric_order)

    def checkpoints_in(self, folder: str) -> list[str]:
        """``prefixes_in``, and then safetensors and whatever else the state file lists."""
        names = [name for name in self.files.children(folder) if not name.startswith("._")]
        history = {
            split(path)[1] for path in read_beside(join(folder, STATE_FILE), self._env).paths
        }
        others = [name for name in names if name.endswith(".safetensors") or name in history]
        return self.prefixes_in(folder) + sorted(others, key=numeric_order)

    def _has_shards(self, prefix: str) -> bool:
        folder, name = split(prefix)
        if folder not in self._sharded:
            shards = filter(None, map(_SHARD.fullmatch, self.files.children(folder)))
            self._sharded[folder] = {shard[1] for shard in shards}
        return name in self._sharded[folder]

    def _is_index(self, prefix: str) -> bool:
        if (file := self.files.open(prefix + ".index")) is None:
            return False
        with file:
            return identify(file) in (Kind.INDEX, Kind.LFS_POINTER)

    def index_unless_foreign(self, prefix: str) -> Index | None:
        """As ``index_at``, but None for a file with neither an index's footer nor a shard."""
        try:
            return self.index_at(prefix)
        except (DataLossError, InvalidArgumentError) as error:
            ours = self._has_shards(prefix) or self.files.denied or self._is_index(prefix)
            if ours or error.filename != prefix + ".index":
                raise
            return None

    def v1_at(self, uri: str) -> V1Checkpoint | None:
        return find_v1(uri, self.files)

    def v1_in(self, folder: str) -> V1Checkpoint | None:
        """The only one in a folder with no state file, as the TF-Slim models unpack."""
        names = [name for name in self.files.children(folder) if not name.startswith("._")]
        prefixes = {found[1] for found in map(V1_SHARD.fullmatch, names) if found}
        prefixes |= {n for n in names if _V1_NAME.fullmatch(n) or f"{n}.meta" in names}
        found = {name: one for name in prefixes if (one := self.v1_at(join(folder, name)))}
        if len(found) > 1:
            several = listed(sorted(found, key=numeric_order))
            raise FailedPreconditionError(
                f"{folder} has {several}, and no state file says which is the newest; pass one",
                filename=folder,
            )
        return next(iter(found.values()), None)

    def dangling(self, folder: str, named: str) -> NotFoundError:
        state = join(folder, STATE_FILE)
        others = self.checkpoints_in(folder)
        advice = f"that folder has {listed(others)}" if others else "pass its prefix if it exists"
        return NotFoundError(
            f"the state file {state} names {named!r}, which is not in that folder; {advice}",
            filename=state,
        )

    def hint(self, uri: str) -> str:
        """What is there instead, as the end of a message."""
        inside = self.files.children(uri)
        if MODEL_FILES & set(inside) or self.newest_version(uri):
            return "; it is a SavedModel without variables"
        if inside:
            return f"; that folder has no .index file, only {listed(inside)}"
        beside = self.prefixes_in(split(uri)[0])
        if beside:
            return f"; that folder has {listed(beside)}"
        return (
            f"; there is no bucket {bucket}" if (bucket := self.files.missing_bucket(uri)) else ""
        )
