"""Checking all that can be checked of one of TensorFlow's files, past any damage."""

import contextlib
from dataclasses import dataclass, field

from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._graph.saved_model import LEAVES_FOLDER
from tfvfs.formats._inspect.contents import Graphs, Records, find_subject
from tfvfs.formats._inspect.graphs import asset_names
from tfvfs.formats._inspect.tensors import Progress, batches
from tfvfs.formats._paths import join, split
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, Flaw
from tfvfs.formats._records.source import Source
from tfvfs.formats._safetensors.reading import Safetensors
from tfvfs.plugins import Env
from tfvfs.status import DataLossError, NotFoundError

_VARIABLE_OPS = {"Variable", "VariableV2", "VarHandleOp"}


@dataclass(frozen=True)
class Damage:
    uri: str
    message: str
    tensor: str | None = None
    offset: int | None = None


@dataclass
class Findings:
    """Its fields are the keys of ``verify --json``."""

    uri: str
    kind: str | None = None
    intact: int = 0
    damaged: list[Damage] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def ok(self) -> bool:
        return not self.damaged and self.error is None

    def note(self, error: DataLossError | NotFoundError, tensor: str | None = None) -> None:
        self.damaged.append(Damage(error.filename or self.uri, error.message, tensor))

    def check(self, env: Env, progress: Progress) -> None:
        """Fills in the fields. It raises only what keeps it from looking."""
        try:
            subject = find_subject(self.uri, env)
            self.kind = "checkpoint" if isinstance(subject, Checkpoint) else subject.kind
            if isinstance(subject, Checkpoint) and type(subject._index) is Safetensors:
                _check_headers(subject._index, self)
            elif isinstance(subject, Checkpoint):
                _check_tensors(subject, self, progress)
            elif isinstance(subject, Records):
                _check_records(env, subject, self, progress)
            else:
                self.unchecked.append(subject.uri)
                if subject.kind == "saved_model":
                    _check_model(env, subject, self, progress)
        except DataLossError as error:
            self.note(error)


def _check_tensors(checkpoint: Checkpoint, findings: Findings, progress: Progress) -> None:
    def read(names: list[str]) -> None:
        try:
            checkpoint.read_all(names)
            findings.intact += len(names)
        except (DataLossError, NotFoundError) as error:
            if len(names) == 1:
                findings.note(error, names[0])
                return
            for name in names:
                read([name])

    listed = []
    for name in checkpoint:
        try:
            checkpoint._index.entry(name)
            listed.append(name)
        except (DataLossError, NotFoundError) as error:
            findings.note(error, name)
    with progress(len(listed), "tensor") as bar:
        for names in batches(checkpoint, listed):
            read(names)
            bar.advance(len(names))


def _check_headers(files: Safetensors, findings: Findings) -> None:
    """The format has no checksum, so reading the values would prove nothing."""
    failed: dict[int, DataLossError | NotFoundError] = {}
    for name, shard in files.keys.items():
        try:
            if shard not in failed:
                files.fetch_entries([name])
        except (DataLossError, NotFoundError) as error:
            findings.note(failed.setdefault(shard, error))
        try:
            if shard not in failed:
                files.entry(name)
        except DataLossError as error:
            findings.note(error, name)
    findings.unchecked += [uri for shard, uri in enumerate(files.uris) if shard not in failed]


def _check_records(env: Env, subject: Records, findings: Findings, progress: Progress) -> None:
    with progress(None, "record") as bar:
        for uri in subject.files:
            with contextlib.closing(Source(env, uri, MAX_RECORD_BYTES)) as source:
                for item in source.scan():
                    if isinstance(item, Flaw):
                        message = source.data_loss(item, "").message.removesuffix("; ")
                        findings.damaged.append(Damage(uri, message, offset=item.offset))
                    else:
                        findings.intact += len(item)
                        bar.advance(len(item))


def _check_model(env: Env, model: Graphs, findings: Findings, progress: Progress) -> None:
    folder = split(model.uri)[0]
    for name in sorted({name for meta in model.graphs for name in asset_names(model.uri, meta)}):
        if LEAVES_FOLDER.search(name):
            message = f"{model.uri} lists the asset {name!r}, which is not inside assets/"
            findings.damaged.append(Damage(model.uri, message))
        elif env.path_exists(uri := join(folder, f"assets/{name}")):
            findings.unchecked.append(uri)
        else:
            findings.damaged.append(Damage(uri, f"the asset {uri} is missing"))
    if (variables := model.variables(env)) is not None:
        _check_tensors(variables, findings, progress)
    elif any(
        meta.HasField("saver_def") and any(n.op in _VARIABLE_OPS for n in meta.graph_def.node)
        for meta in model.graphs
    ):
        uri = join(folder, "variables/variables.index")
        findings.damaged.append(Damage(uri, f"the graph has variables, and {uri} is missing"))
