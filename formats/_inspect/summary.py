"""What is at a URI, as plain data: the facts that ``tfvfs inspect`` shows."""

from collections.abc import Callable
from typing import Any

from tfvfs.formats._checkpoint.pinned import PinnedFiles
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._graph.versions import MODEL_FILES
from tfvfs.formats._inspect.contents import Graphs, Records, find_subject
from tfvfs.formats._inspect.graphs import summarize_graphs
from tfvfs.formats._inspect.records import summarize_events, summarize_records
from tfvfs.formats._paths import join, split
from tfvfs.formats._protos.model_pb2 import MetaGraphDef
from tfvfs.formats._safetensors.reading import ONE_SHARD, is_shard
from tfvfs.formats._searching import FileSearch
from tfvfs.plugins import Env
from tfvfs.status import DataLossError, InvalidArgumentError, NotFoundError, PermissionDeniedError

Summary = dict[str, Any]


def summarize(
    uri: str,
    env: Env,
    tags: frozenset[str] | None,
    warn: Callable[[str], None],
    missing_ops: Callable[[MetaGraphDef], list[str]],
) -> Summary:
    """Of the tensors, only a checkpoint's object graph is read; ``warn`` is told if that fails."""
    subject = find_subject(uri, env)
    if tags is not None and not isinstance(subject, Graphs):
        raise InvalidArgumentError(f"{uri} is not a SavedModel, so it has no tags to choose by")
    if isinstance(subject, Checkpoint):
        facts = {"shards": subject._index.shards, "tensors": _tensors(subject, warn)}
        if isinstance(subject._index, PinnedFiles):
            facts["format"] = subject._index.format
        if metadata := subject.metadata:
            facts["metadata"] = metadata
        if is_shard(subject.prefix):
            warn(ONE_SHARD)
        return {"kind": "checkpoint", "uri": subject.prefix, **facts}
    summary: Summary = {"kind": subject.kind, "uri": subject.uri}
    if isinstance(subject, Records):
        describe = summarize_events if subject.kind == "events" else summarize_records
        return summary | describe(subject, env)
    summary |= summarize_graphs(subject, tags, missing_ops)
    if subject.kind == "saved_model":
        variables = subject.variables(env)
        summary["tensors"] = {} if variables is None else _tensors(variables, warn)
        summary["versions"] = _versions(uri, subject.uri, env)
    return summary


def _tensors(checkpoint: Checkpoint, warn: Callable[[str], None]) -> Summary:
    tensors: Summary = {}
    for name, entry in checkpoint._entries().items():
        tensors[name] = {"dtype": entry.dtype, "shape": list(entry.shape), "bytes": entry.size}
    try:
        for name, variable in checkpoint.variable_names.items():
            tensors[name]["variable"] = variable
    except (DataLossError, NotFoundError, PermissionDeniedError) as error:
        warn(f"the names of the variables are left out: {error.message}")
    return tensors


def _versions(given: str, model_file: str, env: Env) -> list[str]:
    """The finished versions, oldest first, if the model was found as the newest of them."""
    if model_file in (given, join(given, split(model_file)[1])):
        return []
    files = FileSearch(env)
    numbers = [name for name in files.children(given) if name.isascii() and name.isdigit()]
    finished = [name for name in numbers if MODEL_FILES & set(files.children(join(given, name)))]
    return sorted(finished, key=int)
