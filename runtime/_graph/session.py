"""Running a model: feeds, fetches and signatures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from tfvfs._system import Uri, anchored, given, one_or_many
from tfvfs.formats import Checkpoint, GraphDef, SavedModel, Signature, save_checkpoint
from tfvfs.formats._internal import GraphFile, find_model, home_of, signatures_of
from tfvfs.formats.protos import MetaGraphDef
from tfvfs.plugins import Env, default_env
from tfvfs.runtime._attributes import decode_tensor
from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._eager import tape
from tfvfs.runtime._eager.context import Context, bare_if_opaque
from tfvfs.runtime._eager.handle import Operand, TensorHandle
from tfvfs.runtime._eager.variable import Variable
from tfvfs.runtime._files import FileAccess
from tfvfs.runtime._graph.building import Graph, own_graph_def
from tfvfs.runtime._graph.program import Program
from tfvfs.runtime._graph.pruning import Tensor, parse_tensor
from tfvfs.runtime._graph.tensor_types import tensor_dtype, tensor_shape, wanted_text
from tfvfs.runtime._metadata import RunMetadata
from tfvfs.runtime._slices import assemble
from tfvfs.runtime._values import Opaque, fits, frozen, shape_text, to_array, type_name
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError


def load(
    uri: Uri,
    *,
    tags: str | Iterable[str] | None = None,
    checkpoint: Uri | None = None,
    allow: Uri | Iterable[Uri] = (),
    context: Context | None = None,
    cancellation: CancellationManager | None = None,
    env: Env | None = None,
) -> "Session":
    """Open a SavedModel, a GraphDef, or a ``.meta`` file, and restore its variables.

    They come from ``checkpoint``, or else the model's own. The model's ops may read its own folder,
    and read and write those in ``allow``; any other file is PERMISSION_DENIED.
    """
    env = default_env() if env is None else env
    start = None if checkpoint is None else given(checkpoint)
    model, variables = find_model(given(uri), tags, start, env)
    session = Session.__new__(Session)
    session._set_up(model, variables, FileAccess(env, home_of(model), _folders(allow)), context)
    session._start(cancellation)
    return session


def _folders(allow: Uri | Iterable[Uri]) -> tuple[str, ...]:
    return tuple(anchored(given(folder)) for folder in one_or_many(allow))


class Session:
    """A graph with its variables and tables. Threads may share one, and it needs no closing.

    Under a ``GradientTape``, ``run`` and ``call`` give handles in place of arrays.

    One from ``load`` pickles as its URI, its ``Env``, the version that was opened, and only those
    variables, tables and queues that have changed since. The copy loads on first use, and raises
    ABORTED if the files are no longer the same.
    """

    def __init__(
        self,
        graph: Graph | Message,
        *,
        allow: Uri | Iterable[Uri] = (),
        context: Context | None = None,
        env: Env | None = None,
    ) -> None:
        """Run a ``Graph`` as it is now, or a GraphDef. It may touch only files in ``allow``."""
        graph_def = graph.to_graph_def() if isinstance(graph, Graph) else own_graph_def(graph)
        stored = MetaGraphDef(graph_def=graph_def).SerializeToString()
        self._set_up(stored, None, FileAccess(env, None, _folders(allow)), context)
        self._start(None)

    def _set_up(
        self,
        model: SavedModel | GraphFile | bytes,
        checkpoint: Checkpoint | None,
        files: FileAccess,
        context: Context | None,
        changed: Mapping[tuple[str, ...], Any] | None = None,
    ) -> None:
        self._model, self._checkpoint, self._files = model, checkpoint, files
        self._changed = changed or {}
        self.context = Context(env=files.given_env) if context is None else context
        self._once: dict[str, Any] = {}

    def _start(self, cancellation: CancellationManager | None) -> Program:
        model = self._model
        graph = MetaGraphDef.FromString(model) if isinstance(model, bytes) else model.meta_graph
        program = Program(graph, self._files)
        saved = isinstance(model, SavedModel)
        if (
            saved
            and self._checkpoint is None
            and program.variable_nodes
            and graph.HasField("saver_def")
        ):
            raise NotFoundError(f"the model in {self._files.home} has lost its variables/ folder")
        checkpoint = self._checkpoint if graph.HasField("saver_def") or not saved else None
        program.start(
            checkpoint, model.assets if isinstance(model, SavedModel) else {}, cancellation
        )
        updates = {key: resource.updates for key, resource in program.resources.items()}
        program.resources.update(self._changed)
        updates.update(dict.fromkeys(self._changed, -1))
        # Threads that race to load a copy all go on with the winner's.
        winner: Program = self._once.setdefault("program", (program, updates))[0]
        return winner

    @property
    def _program(self) -> Program:
        return self._once["program"][0] if "program" in self._once else self._start(None)

    def __getstate__(self) -> tuple[Any, ...]:
        changed = self._changed
        if "program" in self._once:
            self.context._drain()
            program, updates = self._once["program"]
            resources = program.resources.copy().items()
            changed = {key: r for key, r in resources if r.updates != updates.get(key, 0)}
        return self._model, self._checkpoint, self._files, None, changed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set_up(*state)

    def __repr__(self) -> str:
        return f"<Session of {self._files.home or 'a graph'}>"

    @property
    def graph_def(self) -> GraphDef:
        """A copy of the graph."""
        return own_graph_def(self._program.meta_graph.graph_def)

    @property
    def signatures(self) -> dict[str, Signature]:
        """The ways to ``call`` the model, by name."""
        return dict(self._signatures)

    @property
    def _signatures(self) -> dict[str, Signature]:
        if "signatures" not in self._once:
            self._once["signatures"] = signatures_of(self._program.meta_graph)
        signatures: dict[str, Signature] = self._once["signatures"]
        return signatures

    @property
    def variables(self) -> dict[str, Variable]:
        """By their names in the graph."""
        if "variables" not in self._once:
            states = self._program.variables()
            self._once.setdefault(
                "variables", {s.name: Variable._of(self.context, s) for s in states}
            )
        return dict(self._once["variables"])

    @property
    def trainable_variables(self) -> dict[str, Variable]:
        """Those of ``variables`` that the model marks as trainable."""
        return {name: variable for name, variable in self.variables.items() if variable.trainable}

    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationManager | None = None,
        metadata: RunMetadata | None = None,
    ) -> Any:
        """A list with a new array for each of ``fetches``, or the array for a single name.

        Any tensor outside a loop can be fed or fetched, as ``node:0`` or ``node``. A node without
        outputs is run, and gives None. Raises UNIMPLEMENTED, before any node runs, if some of those
        needed have no kernel.
        """
        checked: dict[Tensor, Any] = {}
        for name, value in _mapping(feeds).items():
            self._feed(checked, name, name, value)
        names = [fetches] if isinstance(fetches, str) else list(fetches)
        results = self._run(names, checked, cancellation, metadata)
        return results[0] if isinstance(fetches, str) else results

    def call(
        self,
        signature: str = "serving_default",
        inputs: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationManager | None = None,
        metadata: RunMetadata | None = None,
    ) -> dict[str, Any]:
        """The outputs of a signature. A sparse or ragged tensor is the tuple of its components."""
        if not isinstance(signature, str) or signature not in self._signatures:
            offered = f"it has {list(self._signatures)}" if self._signatures else "use run"
            raise NotFoundError(f"the model has no signature {signature!r:.80}; {offered}")
        found, inputs = self._signatures[signature], _mapping(inputs)
        defaults = self._program.meta_graph.signature_def[signature].defaults
        problems = [f"has no input {key!r}" for key in inputs if key not in found.inputs]
        checked: dict[Tensor, Any] = {}
        for key, info in found.inputs.items():
            if key not in inputs and key not in defaults:
                if not info.name or self._program.node(info.name).op != "PlaceholderWithDefault":
                    problems.append(f"needs {key!r} ({info.dtype} {shape_text(info.shape)})")
                continue
            value = inputs[key] if key in inputs else decode_tensor(defaults[key])
            if info.name:
                self._feed(checked, key, info.name, value, info.dtype.as_numpy_dtype)
            elif not isinstance(value, tuple | list) or len(value) != len(info.components):
                problems.append(f"takes {key!r} as a tuple of {len(info.components)} components")
            else:
                for index, name in enumerate(info.components):
                    self._feed(checked, f"{key}[{index}]", name, value[index])
        if problems:
            raise InvalidArgumentError(f"the signature {signature!r} {', and '.join(problems)}")
        names = [name for i in found.outputs.values() for name in i.components or (i.name,)]
        results = iter(self._run(names, checked, cancellation, metadata))
        return {
            key: tuple(next(results) for _ in info.components) if info.components else next(results)
            for key, info in found.outputs.items()
        }

    def enqueue_named_tensor(
        self, tensor_id: int, tensor: Any, *, cancellation: CancellationManager | None = None
    ) -> None:
        """Runs the node ``fifo_queue_enqueue_<id>`` with ``tensor`` fed to
        ``arg_tensor_enqueue_<id>``, as TensorFlow's C API does. It waits for room in the queue."""
        feeds = {f"arg_tensor_enqueue_{tensor_id}": tensor}
        self.run(f"fifo_queue_enqueue_{tensor_id}", feeds, cancellation=cancellation)

    def dequeue_named_tensor(
        self, tensor_id: int, *, cancellation: CancellationManager | None = None
    ) -> Any:
        """Fetches ``fifo_queue_dequeue_<id>``. It waits while the queue is empty, and raises
        OUT_OF_RANGE once it is also closed."""
        return self.run(f"fifo_queue_dequeue_{tensor_id}:0", cancellation=cancellation)

    def save(self, prefix: Uri, *, overwrite: bool = False) -> str:
        """``save_checkpoint`` of what the model's own saver would write, under the same keys."""
        program = self._program
        saver = program.meta_graph.saver_def
        self.context._drain()
        if saver.save_tensor_name:
            step = program.step()
            step.saved = []
            feeds = {parse_tensor(saver.filename_tensor_name): np.array(b"", object)}
            program.run([saver.save_tensor_name], feeds, step)
            arrays = assemble(step.saved)
        else:
            arrays = {state.name: state.read() for state in program.variables()}
        if not arrays:
            raise FailedPreconditionError("the model has no variables to save")
        return save_checkpoint(prefix, arrays, overwrite=overwrite, env=self._files.env)

    def _feed(
        self, feeds: dict[Tensor, Any], label: str, name: str, value: Any, declared: Any = None
    ) -> None:
        program = self._program
        node, tensor = program.node(name), parse_tensor(name)
        dtype = tensor_dtype(node, tensor[1])
        dtype = np.dtype(declared) if dtype is None and declared is not None else dtype
        try:
            if isinstance(value, Operand) and tape.active.tapes:
                value = value._tensor()
                if dtype is not None and value.dtype != dtype:
                    raise InvalidArgumentError(f"it is {type_name(value.dtype)}")
            else:
                value = frozen(to_array(value, dtype))
            if not fits(value.shape, tensor_shape(node, tensor[1], program.producer)):
                raise InvalidArgumentError(f"it has the shape {shape_text(value.shape)}")
            if tensor in feeds and not _same(feeds[tensor], value):
                raise InvalidArgumentError(f"another input gives {name} another value")
        except InvalidArgumentError as error:
            wanted = wanted_text(node, tensor[1], program.producer)
            raise InvalidArgumentError(f"the input {label!r} must be {wanted}: {error}") from None
        feeds[tensor] = bare_if_opaque(value) if isinstance(value, TensorHandle) else value

    def _run(
        self,
        fetches: list[str],
        feeds: Mapping[Tensor, Any],
        cancellation: CancellationManager | None,
        metadata: RunMetadata | None,
    ) -> list[Any]:
        step = self._program.step(cancellation)
        if metadata is not None:
            step.metadata = metadata
            metadata.step_ids.append(step.id)
        self.context._drain()
        if tape.active.tapes:
            step.tracer = self.context._trace
        results = self._program.run(fetches, feeds, step)
        if step.tracer:
            return [None if value is None else self.context._wrap(value) for value in results]
        given_out = set()
        for index, (name, value) in enumerate(zip(fetches, results, strict=True)):
            if isinstance(value, Opaque):
                raise InvalidArgumentError(f"{name} is a {value.dtype}, which has no array form")
            if value is None:
                continue
            # What the session or the caller keeps is read-only here, and must not be handed out.
            flags = value.flags
            if id(value) in given_out or not (
                flags.writeable and flags.owndata and flags.c_contiguous
            ):
                results[index] = value.copy()
            given_out.add(id(value))
        return results


def _mapping(values: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise InvalidArgumentError(
            f"the inputs must be a dict of names and values, not a {type(values).__name__}"
        )
    return values or {}


def _same(first: Any, second: Any) -> bool:
    a, b = np.asarray(first), np.asarray(second)
    return np.array_equal(a, b, equal_nan=a.dtype.kind in "fc")
