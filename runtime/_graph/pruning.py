"""Which nodes a run needs, in which order, and which of their ops have no kernel."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from tfvfs.formats._internal import INIT_SIGNATURE, component_names
from tfvfs.formats.protos import FunctionDef, MetaGraphDef, NodeDef
from tfvfs.runtime._library import Library
from tfvfs.runtime._registry import find_kernel
from tfvfs.status import InvalidArgumentError, UnimplementedError

Tensor = tuple[str, int]
"""A node's name, and the number of one of its outputs."""

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})


def parse_tensor(name: str) -> Tensor:
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isdecimal() else (name, 0)


def by_name(nodes: Iterable[NodeDef]) -> dict[str, NodeDef]:
    named: dict[str, NodeDef] = {}
    for node in nodes:
        if node.name in named:
            raise InvalidArgumentError(f"two nodes are named {node.name!r}")
        named[node.name] = node
    return named


def graph_order(
    nodes: Mapping[str, NodeDef], roots: Iterable[str], fed: Collection[Tensor]
) -> list[NodeDef]:
    def sources(node: NodeDef) -> Iterator[str]:
        for text in node.input:
            if not text.startswith("^"):
                if (tensor := parse_tensor(text)) not in fed:
                    yield tensor[0]
            elif (text[1:], 0) not in fed or nodes[text[1:]].op not in PLACEHOLDERS:
                yield text[1:]

    return _order(nodes, roots, sources)


def function_order(function: FunctionDef) -> list[NodeDef]:
    nodes = by_name(function.node_def)
    arguments = {argument.name for argument in function.signature.input_arg}

    def named(texts: Iterable[str]) -> Iterator[str]:
        names = (text.removeprefix("^").partition(":")[0] for text in texts)
        return (name for name in names if name not in arguments)

    # Only a function that lists its effects lets us skip an op that we do not know.
    unlisted = function.signature.is_stateful and not function.control_ret
    effects = [
        name
        for name, node in nodes.items()
        if (kernel.stateful if (kernel := find_kernel(node.op)) else unlisted)
    ]
    results = [function.ret[key] for key in sorted(function.ret)]
    roots = [*effects, *sorted(function.control_ret.values()), *named(results)]
    return _order(nodes, roots, lambda node: named(node.input))


def _order(
    nodes: Mapping[str, NodeDef], roots: Iterable[str], sources: Callable[[NodeDef], Iterator[str]]
) -> list[NodeDef]:
    """Each node after its inputs, except for those that come round from the last iteration."""
    order, finished, open_nodes = [], set(), set()
    later = list(roots)[::-1]
    while later:
        stack: list[tuple[str, Iterator[str]]] = [("", iter([later.pop()]))]
        while stack:
            user, rest = stack[-1]
            name = next(rest, None)
            if name is None:
                stack.pop()
                if stack:
                    finished.add(user)
                    order.append(nodes[user])
            elif name not in nodes:
                raise InvalidArgumentError(
                    f"{user or 'a result'!r} needs {name!r}, which is no node"
                )
            elif name in finished:
                continue
            elif user and nodes[name].op in NEXT_ITERATIONS:
                later.append(name)
            elif name in open_nodes:
                raise InvalidArgumentError(f"the node {name!r} depends on itself")
            else:
                open_nodes.add(name)
                stack.append((name, sources(nodes[name])))
    return order


def missing_ops(nodes: Iterable[NodeDef], library: Library) -> list[str]:
    """The ops without a kernel, among ``nodes`` and in the functions that they call."""
    missing, seen, waiting = set(), set(), list(nodes)
    while waiting:
        node = waiting.pop()
        called = [node.op] if node.op in library else []
        kernel = find_kernel(node.op)
        if not called and kernel is None:
            missing.add(node.op)
        if kernel is None or kernel.inline:
            for key, attr in node.attr.items():
                if not key.startswith("_"):
                    called += [function.name for function in (attr.func, *attr.list.func)]
        for name in called:
            if name in library and name not in seen:
                seen.add(name)
                waiting += function_order(library.find(name))
    return sorted(missing)


def missing_in_model(model: MetaGraphDef) -> list[str]:
    """The ops without a kernel that the signatures need; without signatures, that any node does."""
    graph = model.graph_def
    try:
        nodes = by_name(graph.node)
        needed = signature_nodes(model, nodes) or graph.node
        return missing_ops(needed, Library(graph.library.function))
    except InvalidArgumentError:  # A graph that cannot run can still be inspected.
        names = {function.signature.name for function in graph.library.function}
        return sorted({n.op for n in graph.node if n.op not in names and not find_kernel(n.op)})


def signature_nodes(model: MetaGraphDef, nodes: Mapping[str, NodeDef]) -> list[NodeDef]:
    """Those that the signatures need, and those that restore and set up the model for them."""
    if not model.signature_def:
        return []
    starts = [*filter(None, [model.saver_def.restore_op_name]), *init_ops(model)]
    needed = graph_order(nodes, [parse_tensor(name)[0] for name in starts], ())
    for signature in model.signature_def.values():
        fed = {parse_tensor(name) for i in signature.inputs.values() for name in component_names(i)}
        outputs = [parse_tensor(n) for i in signature.outputs.values() for n in component_names(i)]
        needed += graph_order(nodes, [tensor[0] for tensor in outputs if tensor not in fed], fed)
    return needed


def init_ops(model: MetaGraphDef) -> list[str]:
    if INIT_SIGNATURE in model.signature_def:
        return [info.name for info in model.signature_def[INIT_SIGNATURE].outputs.values()]
    return collection(model, "saved_model_main_op") or collection(model, "legacy_init_op")


def collection(model: MetaGraphDef, name: str) -> list[str]:
    return list(model.collection_def[name].node_list.value) if name in model.collection_def else []


def require_kernels(nodes: Iterable[NodeDef], library: Library) -> None:
    if missing := missing_ops(nodes, library):
        raise UnimplementedError(
            f"the graph needs ops that have no kernel: {', '.join(missing)}; register them with "
            "runtime.kernel, feed their outputs, or run it with TensorFlow"
        )
