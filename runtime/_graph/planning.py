"""Turning the nodes that a run needs into a ``Plan``."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfvfs.formats.protos import DT_VARIANT, FunctionDef, NodeDef
from tfvfs.runtime._attributes import FunctionRef, decode
from tfvfs.runtime._graph.frames import ENTERS, EXITS, Frame, assign_frames, schedule
from tfvfs.runtime._graph.plan import Instruction, Loop, Plan
from tfvfs.runtime._graph.pruning import (
    NEXT_ITERATIONS,
    Tensor,
    function_order,
    graph_order,
    parse_tensor,
    require_kernels,
)
from tfvfs.runtime._graph.tensor_types import wanted_text
from tfvfs.runtime._graph.waiting import Group
from tfvfs.runtime._library import Library
from tfvfs.runtime._registry import Kernel, find_kernel
from tfvfs.runtime._step import Operation, located
from tfvfs.status import InvalidArgumentError, UnimplementedError

_SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
_MERGES = frozenset({"Merge", "RefMerge"})
_MAKES_REFERENCE = frozenset({"Variable", "VariableV2", "TemporaryVariable"})
_KEEPS_REFERENCE = frozenset(
    {"RefIdentity", "RefSwitch", "RefEnter", "RefExit", "RefMerge", "RefNextIteration"}
)
_MAY_WAIT = ("QueueEnqueue", "QueueDequeue")
_TOKEN = -1


class PlannedLibrary(Library):
    """Plans each function when it is first needed."""

    def __init__(self, functions: Iterable[FunctionDef] = ()) -> None:
        super().__init__(functions)
        self._plans: dict[tuple[str, str], Plan] = {}
        self._prepared: set[tuple[str, str]] = set()

    def prepare(self, function: FunctionRef) -> Plan:
        if function.key not in self._prepared:
            _plan_callees(self.plan(function), self)
            self._prepared.add(function.key)
        return self.plan(function)

    def plan(self, function: FunctionRef) -> Plan:
        if (key := function.key) not in self._plans:
            self._plans[key] = plan_function(function, self)
        return self._plans[key]


def plan_graph(
    nodes: Mapping[str, NodeDef],
    library: PlannedLibrary,
    feeds: Sequence[Tensor],
    fetches: Sequence[str],
    producer: int,
) -> Plan:
    """A fetch without ``:`` gives the node's first output, or None if it has none."""
    fed = frozenset(feeds)
    order = graph_order(nodes, [t[0] for t in map(parse_tensor, fetches) if t not in fed], fed)
    require_kernels(order, library)
    if unfed := [node for node in order if node.op in ("Placeholder", "PlaceholderV2")]:
        wanted = (f"{n.name}:0 ({wanted_text(n, 0, producer)})" for n in unfed)
        raise InvalidArgumentError(f"the run needs a feed for {', '.join(wanted)}")
    planner = _Planner("", order, library, feeds, {})
    plan = planner.plan(lambda text: [parse_tensor(text)], fetches)
    _plan_callees(plan, library)
    return plan


def _plan_callees(plan: Plan, library: PlannedLibrary) -> None:
    waiting, seen = list(plan.callees), set()
    while waiting:
        if (function := waiting.pop()).key not in seen:
            seen.add(function.key)
            waiting += library.plan(function).callees


def plan_function(reference: FunctionRef, library: PlannedLibrary) -> Plan:
    function = library.find(reference.name)
    signature = function.signature
    if any(
        a.number_attr or a.type_list_attr for a in (*signature.input_arg, *signature.output_arg)
    ):
        raise UnimplementedError(f"the function {signature.name} has a list as one argument")
    bound = {a.name: decode(a.default_value) for a in signature.attr if a.HasField("default_value")}
    order = function_order(function)
    require_kernels(
        [node for node in order if node.op not in library and not find_kernel(node.op)], library
    )
    arguments = [(argument.name, 0) for argument in signature.input_arg]
    planner = _Planner(signature.name, order, library, arguments, {**bound, **reference.attrs})
    if unset := [a.name for a in signature.output_arg if a.name not in function.ret]:
        raise InvalidArgumentError(f"the function {signature.name} does not return {unset[0]!r}")
    return planner.plan(planner.body_tensors, [function.ret[a.name] for a in signature.output_arg])


class _Planner:
    def __init__(
        self,
        function: str,
        order: list[NodeDef],
        library: PlannedLibrary,
        feeds: Sequence[Tensor],
        bound: Mapping[str, Any],
    ) -> None:
        self._function, self._order, self._library, self._bound = function, order, library, bound
        self._nodes = {node.name: node for node in order}
        self._fed = {tensor: slot for slot, tensor in enumerate(feeds)}
        self._slots: list[Any] = [None] * len(feeds)
        self._made: dict[Tensor, int] = {}
        self._references: set[int] = set()
        self._mortal: set[int] = set()
        self._inputs: dict[str, list[Tensor]] = {}
        self._controls: dict[str, list[str]] = {}
        self._callees: list[FunctionRef] = []
        self._sizes: dict[str, dict[str, int]] = {}
        self._ops = {node.name: self._operation(node) for node in order}

    def _label(self, node: NodeDef) -> str:
        return f"{self._function}:{node.name}" if self._function else node.name

    def _operation(self, node: NodeDef) -> Operation:
        try:
            name, given = node.op, node.attr
            if name in self._library:
                outputs = self._library.find(name).signature.output_arg
                sizes = {argument.name: 1 for argument in outputs}
                attrs = {k: decode(a, self._bound) for k, a in given.items() if k[:1] != "_"}
                name, attrs = "StatefulPartitionedCall", {"f": FunctionRef(name, attrs)}
                attrs = _kernel(name).attributes(attrs)
            else:
                if name in ("ZerosLike", "AddN") and "T" in given and given["T"].type == DT_VARIANT:
                    name = f"_Variant{name}"
                count = sum(not text.startswith("^") for text in node.input)
                sizes = _kernel(name).output_sizes(given, count, self._bound)
                attrs = _kernel(name).attributes(given, self._label(node), self._bound)
            self._sizes[node.name] = sizes
            for value in attrs.values() if _kernel(name).inline else ():
                items = value if isinstance(value, tuple) else (value,)
                self._callees += [item for item in items if isinstance(item, FunctionRef)]
            operation = Operation(name, attrs, sum(sizes.values()))
            operation.function  # noqa: B018 (a planned kernel checks its attributes now)
        except Exception as error:
            raise located(error, f"the node {self._label(node)!r} ({node.op})") from error
        return operation

    def body_tensors(self, text: str) -> list[Tensor]:
        """Function bodies say "argument", "node:output" for a whole list, or "node:output:0"."""
        name, *rest = text.split(":")
        if (name, 0) in self._fed or not rest:
            return [(name, 0)]
        start, sizes = 0, self._sizes[name]
        for output, size in sizes.items():
            if output == rest[0] or len(sizes) == 1:
                if len(rest) == 1:
                    return [(name, start + index) for index in range(size)]
                if rest[1].isdecimal() and int(rest[1]) < size:
                    return [(name, start + int(rest[1]))]
            start += size
        raise InvalidArgumentError(f"the function {self._function} has no tensor {text!r}")

    def plan(self, tensors: Callable[[str], list[Tensor]], fetches: Sequence[str]) -> Plan:
        sources: dict[str, set[str]] = {}
        for node in self._order:
            name, texts = node.name, list(node.input)
            self._inputs[name] = [t for text in texts if text[:1] != "^" for t in tensors(text)]
            self._controls[name] = [t[1:] for t in texts if t[:1] == "^" and t[1:] in self._nodes]
            direct = [tensor[0] for tensor in self._inputs[name] if tensor not in self._fed]
            sources[name] = {
                source
                for source in (*direct, *self._controls[name])
                if self._nodes[source].op not in NEXT_ITERATIONS
            }
            for index in range(self._ops[name].num_outputs):
                self._made[name, index] = self._new_slot()
        runs, seen = assign_frames(self._order, sources)
        # TensorFlow updates a reference variable in place, and reads that do not wait for the
        # update come before it in practice.
        late = {name for name, op in self._ops.items() if _kernel(op.name).refs}
        scheduled: dict[Frame, list[str | Frame]] = {(): list(self._nodes)}
        if late or any(seen.values()):
            scheduled = schedule(self._order, sources, runs, late)
        loops = {frame: Loop() for frame in {*scheduled, *seen.values()}}
        waiting = {name for name, op in self._ops.items() if op.name.startswith(_MAY_WAIT)}
        groups: list[Group] = []
        if len(waiting) < 2:
            self._emit((), scheduled, loops, seen)
        else:
            top = {name: runs[name][:1] or name for name in self._nodes}
            numbers = {item: number for number, item in enumerate(scheduled[()])}
            after = collections.defaultdict[str | Frame, set[int]](set)
            for name, item in top.items():
                after[item] |= {numbers[top[source]] for source in sources[name]} - {numbers[item]}
            waits = {top[name] for name in waiting}
            for item in scheduled[()]:
                self._emit((), {**scheduled, (): [item]}, loops, seen)
                groups.append(Group(loops[()].body, frozenset(after[item]), item in waits))
                loops[()].body = []

        body, results = loops[()].body, []
        for text in fetches:
            tensor = tensors(text)[0]
            if tensor not in self._fed and seen[tensor[0]]:
                raise InvalidArgumentError(f"{text} is inside a loop, so it cannot be fetched")
            if ":" not in text and tensor not in self._fed and tensor not in self._made:
                results.append((text, self._new_slot()))
            else:
                results.append((text, self._read(self._slot(tensor), text, body)))
        _free_after_last_use(body, {slot for _, slot in results})
        name = self._function or "the graph"
        return Plan(name, len(self._fed), self._slots, body, results, self._callees, groups)

    def _emit(
        self,
        frame: Frame,
        scheduled: Mapping[Frame, list[str | Frame]],
        loops: Mapping[Frame, Loop],
        seen: Mapping[str, Frame],
    ) -> None:
        loop = loops[frame]
        for item in scheduled[frame]:
            if not isinstance(item, str):
                self._emit(item, scheduled, loops, seen)
                loop.body.append(loops[item])
                continue
            node, op = self._nodes[item], self._ops[item]
            if node.op == "Const" and not self._controls[item]:
                self._slots[self._made[item, 0]] = op.function()
                continue
            instruction = self._instruction(node, op, loop.body)
            loop.body.append(instruction)
            if node.op in ENTERS:
                loops[seen[item]].inputs += instruction.outputs
                if not op.attrs["is_constant"]:
                    loops[seen[item]].first_only += instruction.outputs
            elif node.op in EXITS:
                # Its value is that of the one iteration in which it is alive.
                instruction.dies = ()
                loop.outputs += instruction.outputs
            elif node.op in NEXT_ITERATIONS:
                if not frame:
                    raise InvalidArgumentError(f"the NextIteration {item!r} is in no loop")
                loop.carried.append((written := self._new_slot(), instruction.outputs[0]))
                instruction.outputs = instruction.dies = [written]
        if frame:
            _free_after_last_use(loop.body, {*loop.outputs, *(slot for slot, _ in loop.carried)})

    def _instruction(
        self, node: NodeDef, op: Operation, body: list[Instruction | Loop]
    ) -> Instruction:
        name, kernel = node.name, _kernel(op.name)
        inputs = [self._slot(tensor) for tensor in self._inputs[name]]
        outputs = [self._made[name, index] for index in range(op.num_outputs)]
        # A variable's "read" node shares its buffer in TensorFlow, so it sees later updates.
        keeps = node.op in _KEEPS_REFERENCE or node.op == "Identity"
        if keeps and inputs and inputs[0] in self._references:
            self._references.update(outputs[:1] if node.op in _MERGES else outputs)
        elif node.op in _MAKES_REFERENCE or (kernel.refs and kernel.outputs[0][0] == "ref"):
            self._references.add(outputs[0])
        kept = len(inputs) if node.op in _MERGES and keeps else max(kernel.refs, keeps)
        inputs[kept:] = [self._read(slot, self._label(node), body) for slot in inputs[kept:]]

        tokens = [self._made[c, _TOKEN] for c in self._controls[name] if (c, _TOKEN) in self._made]
        guards = [slot for slot in (*inputs, *tokens) if slot in self._mortal]
        instruction = Instruction(self._label(node), op, kernel, inputs, outputs)
        # A ControlTrigger runs whether or not its inputs are dead.
        if (guards and node.op != "ControlTrigger") or node.op in _SWITCHES or node.op in ENTERS:
            instruction.guards = () if node.op in _MERGES else guards
            instruction.dies = outputs
            if node.op in _MERGES or node.op in ENTERS or node.op in EXITS:
                self._made[name, _TOKEN] = outputs[-1]
            else:
                instruction.token = self._made[name, _TOKEN] = self._new_slot()
                instruction.dies = [*outputs, instruction.token]
            self._mortal.update(instruction.dies)
        return instruction

    def _read(self, slot: int, label: str, body: list[Instruction | Loop]) -> int:
        """The slot of the value itself, if ``slot`` has a reference to a variable."""
        if slot not in self._references:
            return slot
        op, value = Operation("ReadVariableOp", {"dtype": None}, 1), self._new_slot()
        guards = [slot] if slot in self._mortal else []
        body.append(Instruction(label, op, _kernel(op.name), [slot], [value], guards, [value]))
        self._mortal.update([value] if guards else [])
        return value

    def _slot(self, tensor: Tensor) -> int:
        if (slot := self._fed.get(tensor, self._made.get(tensor))) is None:
            raise InvalidArgumentError(f"the node {tensor[0]!r} has no output {tensor[1]}")
        return slot

    def _new_slot(self) -> int:
        self._slots.append(None)
        return len(self._slots) - 1


def _kernel(op: str) -> Kernel:
    if (kernel := find_kernel(op)) is None:
        raise UnimplementedError(f"{op} has no kernel")
    return kernel


def _free_after_last_use(body: Sequence[Instruction | Loop], kept: Iterable[int]) -> None:
    alive = {slot for item in body for slot in item.outputs}.difference(kept)
    for item in reversed(body):
        guards = item.guards if isinstance(item, Instruction) else ()
        item.frees = tuple(alive.intersection((*item.inputs, *guards, *item.outputs)))
        alive.difference_update(item.frees)
