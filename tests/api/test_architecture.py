"""The rules of docs/architecture.md, held against the source."""

import ast
import functools
import graphlib
import importlib
import re

import fsspec
import pytest

import tfvfs
from tests.requirements import ROOT

FOLDERS = [
    *("status", "system", "monitoring", "filesystems", "cache", "plugins"),
    *("formats", "runtime", "bridge", "api", "conformance", "cli"),
]


def module_name(path):
    folder, *rest = path.relative_to(ROOT).with_suffix("").parts
    top = {"api": [], "system": ["_system"]}.get(folder, [folder])
    return ".".join(["tfvfs", *top, *rest]).removesuffix(".__init__")


PATHS = {module_name(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}


def folder_of(module):
    return PATHS[module].relative_to(ROOT).parts[0]


@functools.cache
def nodes(module):
    return list(ast.walk(ast.parse(PATHS[module].read_text())))


def imports(module):
    """Each (module, name) that it imports, also inside functions and for type checking."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)


def crossings():
    found = [
        (module, source, name)
        for module in PATHS
        for source, name in imports(module)
        if source in PATHS and folder_of(source) != folder_of(module)
    ]
    assert len(found) > 500
    return found


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_each_folder_imports_only_from_those_before_it():
    rank = FOLDERS.index
    assert [c for c in crossings() if rank(folder_of(c[1])) > rank(folder_of(c[0]))] == []


def test_only_the_bridge_imports_tensorflow_and_only_dcp_imports_pytorch():
    users = {
        (source.partition(".")[0], module.split(".")[1])
        for module in PATHS
        for source, _ in imports(module)
        if source.partition(".")[0] in ("tensorflow", "torch", "jax")
    }
    assert users <= {("tensorflow", "bridge"), ("torch", "_dcp")}


def test_folders_are_entered_only_by_their_two_doors():
    def is_offered(source, name):
        if source == "tfvfs._system" or source.endswith("._internal"):
            return name in {offered for _, offered in imports(source)}
        is_top = PATHS[source].relative_to(ROOT).parts[1:] in (("__init__.py",), ("protos.py",))
        return is_top and (name is None or name in importlib.import_module(source).__all__)

    assert [crossing for crossing in crossings() if not is_offered(*crossing[1:])] == []


def test_an_internal_door_only_lists_what_another_folder_uses():
    used = {(source, name) for _, source, name in crossings()}
    for door in (module for module in PATHS if module.endswith("._internal")):
        assert {type(node) for node in nodes(door)[0].body[1:]} == {ast.ImportFrom}
        assert [name for _, name in imports(door) if (door, name) not in used] == []


def test_no_files_import_each_other_in_a_circle():
    def target(source, name):
        return f"{source}.{name}" if f"{source}.{name}" in PATHS else source

    graph = {module: {target(*one) for one in imports(module)} & {*PATHS} for module in PATHS}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("tfvfs.status") < order.index("tfvfs.plugins._env") < order.index("tfvfs")


def test_no_folder_uses_a_private_attribute_of_another():
    defined, used = {folder: set() for folder in FOLDERS}, []
    for module in (module for module in PATHS if not module.endswith("_pb2")):  # Generated.
        for node in nodes(module):
            if isinstance(node, ast.FunctionDef):
                defined[folder_of(module)].add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined[folder_of(module)].add(node.id)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if ast.unparse(node.value) not in ("self", "cls", "super()"):
                    used.append((module, node.attr))
                elif isinstance(node.ctx, ast.Store):
                    defined[folder_of(module)].add(node.attr)
    ours = set().union(*defined.values()) - set(dir(fsspec.AbstractFileSystem))
    assert len(used) > 50
    assert [(m, name) for m, name in used if name in ours - defined[folder_of(m)]] == []


def test_nothing_above_env_goes_behind_it():
    """Neither to its private attributes, nor to the machinery that it is made of."""
    hidden = {name for name in dir(tfvfs.Env()) if is_private(name)}
    above = FOLDERS[FOLDERS.index("plugins") + 1 :]
    users = [m for m in PATHS if folder_of(m) in above or "._fsspec_view" in m]
    reaching = [
        (module, ast.unparse(node))
        for module in users
        for node in nodes(module)
        if isinstance(node, ast.Attribute)
        and node.attr in hidden
        and "env" in ast.unparse(node.value).lower()
    ]
    assert "_route" in hidden and reaching == []

    # The conformance suite is no client of Env: it stands beside it, and calls drivers itself.
    inside = ("_backend", "_boundary", "_contract", "_folders", "_layers")
    machinery = (*(f"tfvfs.filesystems.{name}" for name in inside), "tfvfs.plugins._env")
    behind = {
        name
        for door in ("tfvfs.filesystems._internal", "tfvfs.plugins._internal")
        for source, name in imports(door)
        if source.startswith((*machinery, "tfvfs.filesystems._drivers"))
    }
    clients = [module for module in users if folder_of(module) != "conformance"]
    assert "FileSystem" in behind
    assert [
        (module, name)
        for module in clients
        for source, name in imports(module)
        if source.startswith(("tfvfs.filesystems._", "tfvfs.plugins._")) and name in behind
    ] == []


@pytest.mark.parametrize("interface", ["Driver", "ObjectStoreDriver", "Reader", "Writer"])
def test_the_driver_interface_has_no_private_hook(interface):
    assert [name for name in dir(getattr(tfvfs, interface)) if is_private(name)] == []


def test_a_built_in_driver_uses_only_what_a_plugin_can():
    drivers = [module for module in PATHS if module.startswith("tfvfs.filesystems._drivers")]
    used = {
        (source, name)
        for module in drivers
        for source, name in imports(module)
        if source.startswith("tfvfs") and not source.startswith("tfvfs.filesystems._drivers")
    }
    public = {
        (source, name)
        for source in ("tfvfs.filesystems", "tfvfs.status")
        for name in importlib.import_module(source).__all__
    }
    assert len(used) > 30 and used - public == set()


def test_few_names_pass_through_the_internal_doors():
    doors = [module for module in PATHS if module.endswith("._internal")]
    assert len(doors) > 5 and sum(len([*imports(door)]) for door in doors) <= 60


def callers(name):
    """The files that call a function or a method of that name."""
    return {
        str(PATHS[module].relative_to(ROOT))
        for module in PATHS
        for node in nodes(module)
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name
    }


@pytest.mark.parametrize(
    ("name", "homes"),
    [
        ("Attempt", {"filesystems/_folders/publishing.py", "filesystems/_folders/tidying.py"}),
        ("flock", {"system/locks.py"}),
        ("WriteStream", {"filesystems/_files/opening.py", "plugins/_fsspec_view/filesystem.py"}),
    ],
)
def test_there_is_one_of_each(name, homes):
    assert callers(name) == homes


def test_only_the_boundary_asks_a_driver_for_the_code_of_an_exception():
    asking = {
        module
        for module in PATHS
        for node in nodes(module)
        if isinstance(node, ast.Attribute) and node.attr == "classify"
    }
    drivers = ("tfvfs.filesystems._drivers", "tfvfs.filesystems._object_store", "tfvfs.conformance")
    homes = {module.rpartition(".")[0] for module in asking if not module.startswith(drivers)}
    assert homes == {"tfvfs.filesystems._boundary"}


def test_only_the_boundary_and_the_registry_hold_a_driver():
    holders = [m for m in PATHS if any(name == "Driver" for _, name in imports(m))]
    inner = (
        "filesystems._contract",
        "filesystems._folders",
        "filesystems._files",
        "filesystems._layers",
        "cache",
    )
    assert len(holders) > 8
    assert [m for m in holders if m.removeprefix("tfvfs.").startswith(inner)] == []


def test_the_architecture_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 50 and [name for name in named if not (ROOT / name).exists()] == []
