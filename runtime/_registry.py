"""The tables of kernels and of gradient functions.

Every module in ``_kernels/`` is imported when the first kernel is looked up, and every one in
``_gradients/`` when the first gradient is. So they import nothing slow at their top.
"""

import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tfvfs.runtime._attributes import decode
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, UnimplementedError

F = TypeVar("F", bound=Callable[..., Any])

# These only repeat the types and the number of the inputs: T, Tidx, Tshape, N and so on.
_IMPLIED = re.compile(r"T\w*|N|_.*")
_TYPES = re.compile(r"T\w*|\w*dtype|\w*_type|[A-Z]\w*T")


@dataclass(frozen=True)
class Kernel:
    """A registered function, and what ``kernel`` was told about it."""

    op: str
    function: Callable[..., Any]
    outputs: tuple[tuple[str, str], ...]
    """The name of each output, and the attribute that counts it if it is a list."""
    ignores: frozenset[str]
    planned: bool
    stateful: bool
    inline: bool
    refs: int
    takes_step: bool

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        """The default of each attribute; ``inspect.Parameter.empty`` if it has none."""
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def is_single(self) -> bool:
        """Whether the function returns one tensor, and not a sequence."""
        return len(self.outputs) == 1 and not self.outputs[0][1]

    def attributes(
        self, given: Mapping[str, Any], node: str = "", bound: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Every declared attribute, decoded or at its default."""
        attrs = dict(self.declared)
        for name in given:
            if name in attrs:
                value = decode(given[name], bound)
                named = isinstance(given[name], str) and _TYPES.fullmatch(name)
                attrs[name] = _named_type(value) if named else value
            elif name not in self.ignores and not _IMPLIED.fullmatch(name):
                raise UnimplementedError(f"the kernel of {self.op} has no attribute {name!r}")
        if "node_name" in attrs:
            attrs["node_name"] = node
        for name, value in attrs.items():
            if value is inspect.Parameter.empty:
                raise InvalidArgumentError(f"{self.op} needs the attribute {name!r}")
        return attrs

    def bind(self, attrs: Mapping[str, Any]) -> Callable[..., Any]:
        """The function of one node's inputs."""
        if self.planned:
            bound: Callable[..., Any] = self.function(**attrs)
            return bound
        return functools.partial(self.function, **attrs) if attrs else self.function

    def output_sizes(
        self, given: Mapping[str, Any], inputs: int, bound: Mapping[str, Any] | None = None
    ) -> dict[str, int]:
        """How many tensors each output has."""
        sizes = {}
        for name, counter in self.outputs:
            if not counter:
                count = 1
            elif counter in given:
                count = decode(given[counter], bound)
            else:
                count = self.declared.get(counter, inspect.Parameter.empty)
                count = inputs if count is inspect.Parameter.empty else count
            sizes[name] = len(count) if isinstance(count, tuple) else count
            if not isinstance(sizes[name], int) or not 0 <= sizes[name] < 1 << 24:
                raise InvalidArgumentError(f"{self.op} cannot have {counter}={count!r}")
        return sizes


def _named_type(name: str) -> Any:
    try:
        return np.dtype(object if name == "string" else name)
    except TypeError:
        return name


_kernels: dict[str, Kernel] = {}
_gradients: dict[str, Callable[..., Any]] = {}


def kernel(
    *ops: str,
    outputs: str = "output",
    ignores: str = "",
    planned: bool = False,
    stateful: bool = False,
    inline: bool = False,
    refs: int = 0,
) -> Callable[[F], F]:
    """Register a plain function as the kernel of ``ops``. ALREADY_EXISTS if one has a kernel.

    Its positional parameters are the inputs, as NumPy arrays, with lists flattened. It must not
    write to them, and may return them or views of them. Its keyword-only parameters are the
    attributes, with TensorFlow's defaults, since graphs may leave those out. A string comes as
    ``str``, a list as a tuple, a type as a NumPy dtype, and a tensor as a read-only array.

    It raises ``UnimplementedError`` for a value that it does not support. NumPy's warnings are off,
    and its errors become INVALID_ARGUMENT with the node's name.

    A node with any other attribute is refused, unless the name is in ``ignores`` (separated by
    spaces; for those that cannot change the result), is ``N``, or starts with ``T`` or ``_``. So
    declare any such attribute that the inputs do not imply, such as ``Tout``.

    ``outputs`` has TensorFlow's names for them, by which function bodies refer to them: ``"values
    indices"``, or ``""`` for none. ``"output*num_split"`` is a list as long as that attribute says
    (a number or a list; the number of inputs if it is absent). The name of an only output does not
    matter. The kernel returns one array for one output, and otherwise one flat sequence.

    With ``planned``, the function takes only the attributes and returns the function of the inputs.
    It runs once for each node, before any node runs; threads share what it returns.

    A ``stateful`` kernel has effects, so it runs in a function even if nothing uses its result.

    The rest is for the runtime's own kernels. A first parameter named ``step`` gets the ``Step``,
    and a keyword ``node_name`` the node's name. An ``inline`` kernel runs above the tape: it may
    get handles in place of arrays, and computes through ``step.op`` and ``step.call``, so it needs
    no gradient function. The first ``refs`` inputs are reference variables, and so is an output
    named ``ref``.
    """

    def register(function: F) -> F:
        if not function.__module__.startswith("tfvfs.runtime."):
            _load("_kernels")
        groups = tuple(name.partition("*")[::2] for name in outputs.split())
        code = getattr(function, "__code__", None)
        takes_step = bool(code and code.co_argcount and code.co_varnames[0] == "step")
        if takes_step and planned:
            raise InvalidArgumentError("a planned kernel cannot take the step")
        for op in ops:
            if op in _kernels:
                raise AlreadyExistsError(f"the op {op} already has a kernel")
            _kernels[op] = Kernel(
                op,
                function,
                groups,
                frozenset(ignores.split()),
                planned,
                stateful,
                inline,
                refs,
                takes_step,
            )
        return function

    return register


def gradient(*ops: str) -> Callable[[F], F]:
    """Register the gradient function of ``ops``. ALREADY_EXISTS if one has one.

    It is called as ``function(op, *upstream)``, with one handle for each output (None for an output
    that the target does not depend on; never all). ``op`` has the handles ``inputs`` and
    ``outputs``, the ``attrs``, and ``needs``, which says whose gradients will be used.

    The function returns one gradient for each input, or None for an input that has none. Trailing
    Nones may be left out, and a lone gradient needs no sequence. It computes only with the handles'
    operators and ``op.run(name, *inputs, **attrs)``, so that an outer tape records it and it runs
    on any device.

    An op with no floating or complex output needs no gradient function.
    """

    def register(function: F) -> F:
        if not function.__module__.startswith("tfvfs.runtime."):
            _load("_gradients")
        for op in ops:
            if op in _gradients:
                raise AlreadyExistsError(f"the op {op} already has a gradient function")
            _gradients[op] = function
        return function

    return register


@functools.cache
def _load(folder: str) -> None:
    package = importlib.import_module(f"tfvfs.runtime.{folder}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")


def find_kernel(op: str) -> Kernel | None:
    _load("_kernels")
    return _kernels.get(op)


def find_gradient(op: str) -> Callable[..., Any] | None:
    _load("_gradients")
    return _gradients.get(op)


def kernel_names() -> list[str]:
    _load("_kernels")
    return sorted(op for op in _kernels if not op.startswith("_"))
