"""The contract's table: each operation in each situation that it must refuse."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tfvfs.conformance._case import EMPTY_DIRECTORIES, WRITES, Case, Cases
from tfvfs.conformance._trial import Tree, Trial
from tfvfs.status import Code

cases = Cases()

_MISSING = Code.NOT_FOUND
_UNFIT = Code.FAILED_PRECONDITION
_TAKEN = Code.ALREADY_EXISTS


@dataclass(frozen=True)
class _Situation:
    words: str
    tree: Tree
    path: str


_SITUATIONS = {
    "missing": _Situation("a missing path", {}, "x"),
    "missing_parent": _Situation("a path whose parent is missing", {}, "x/y"),
    "file": _Situation("a file", {"x": b"content"}, "x"),
    "empty_file": _Situation("an empty file", {"x": b""}, "x"),
    "directory": _Situation("an empty directory", {"x": None}, "x"),
    "full_directory": _Situation("a directory with a file in it", {"x/y": b"content"}, "x"),
    "nested_directory": _Situation("a directory with a directory in it", {"x/y": None}, "x"),
    "under_a_file": _Situation("a path whose parent is a file", {"x": b"content"}, "x/y"),
    "far_under_a_file": _Situation("a path with a file further up", {"d/x": b"content"}, "d/x/y/z"),
}

_INVALID = {"under_a_file": _UNFIT}
_LOOK = {"missing": _MISSING, **_INVALID}
_OPEN = {**_LOOK, "missing_parent": _MISSING, "directory": _UNFIT}
_WRITE = {"missing_parent": _MISSING, "directory": _UNFIT, **_INVALID}
_SOURCE = {**_LOOK, "directory": _UNFIT}

_LOOKING = {
    "new_random_access_file": {**_OPEN, "full_directory": _UNFIT, "far_under_a_file": _UNFIT},
    "new_read_only_memory_region": {**_OPEN, "empty_file": Code.INVALID_ARGUMENT},
    "stat": {**_LOOK, "far_under_a_file": _UNFIT},
    "is_directory": _LOOK,
    "get_file_size": {**_LOOK, "directory": _UNFIT},
    "get_children": {**_LOOK, "file": _UNFIT},
}
_CREATING = {
    "new_writable_file": {**_WRITE, "full_directory": _UNFIT},
    "new_appendable_file": _WRITE,
    "write_bytes": {**_WRITE, "far_under_a_file": _UNFIT},
    "create_dir": {"missing_parent": _MISSING, "file": _TAKEN, "directory": _TAKEN, **_INVALID},
    "recursively_create_dir": {"file": _UNFIT, "far_under_a_file": _UNFIT, **_INVALID},
    "rename_file/target": _WRITE,
    "copy_file/target": _WRITE,
}
_CONSUMING = {
    "delete_file": _SOURCE,
    "delete_dir": {**_LOOK, "file": _UNFIT, "full_directory": _UNFIT, "nested_directory": _UNFIT},
    "delete_recursively": _LOOK,
    "rename_file/source": _SOURCE,
    "copy_file/source": _SOURCE,
}


def _call(t: Trial, row: str, uri: str) -> None:
    name, _, role = row.partition("/")
    method: Callable[..., object] = getattr(t.env, name)
    if role:
        method(*((uri, t.uri("other")) if role == "source" else (t.uri("other"), uri)))
    elif name == "write_bytes":
        method(uri, b"")
    elif name.startswith("new_"):
        getattr(t.env, name)(uri).close()
    else:
        method(uri)


def _check(row: str, situation: str, code: Code, t: Trial) -> None:
    path = _SITUATIONS[situation].path
    tree = dict(_SITUATIONS[situation].tree)
    if row.endswith("/target"):
        tree["other"] = b"source"
    t.given(tree)
    invalid = situation.endswith("under_a_file")

    if not t.strict and row in _CREATING and situation == "missing_parent":
        _call(t, row, t.uri(path))
        t.expect(t.env.get_children(t.uri("x")), ["y"])
    elif not t.strict and row in _CREATING and invalid:
        # Nothing checks the ancestors, but the store itself may object.
        with t.raises(Code.OK, code):
            _call(t, row, t.uri(path))
        (file,) = _SITUATIONS[situation].tree
        t.expect(t.env.read_bytes(t.uri(file)), tree[file])
    else:
        with t.raises(*([code, _MISSING] if invalid and not t.strict else [code])) as caught:
            _call(t, row, t.uri(path))
        if row == "delete_recursively":
            left = (caught.error.undeleted_files, caught.error.undeleted_dirs)
            t.expect(left, (0, 1), "undeleted files and directories")
        if row not in _LOOKING:
            t.expect_tree(tree)


def _case(row: str, situation: str, code: Code) -> Case:
    name, _, role = row.partition("/")
    subject = f"{name} with a {role} that is" if role else f"{name} on"
    rule = f"{subject} {_SITUATIONS[situation].words} is {code.name}"
    rule += "." if row in _LOOKING else ", and changes nothing."
    if situation.endswith("under_a_file") or (row in _CREATING and situation == "missing_parent"):
        rule += " An object store checks parents only in strict mode."
    title = f"{name}/{role}_{situation}" if role else f"{name}/{situation}"
    body = functools.partial(_check, row, situation, code)
    needs: tuple[str, ...] = () if row in _LOOKING else (WRITES,)
    makes_one = row == "create_dir" and situation == "missing_parent"
    if makes_one or None in _SITUATIONS[situation].tree.values():
        needs += (EMPTY_DIRECTORIES,)
    return Case(title, rule, body, needs)


cases.extend(
    _case(row, situation, code)
    for row, cells in (_LOOKING | _CREATING | _CONSUMING).items()
    for situation, code in cells.items()
)
