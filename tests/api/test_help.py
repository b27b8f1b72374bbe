"""What ``help()`` and the manual say of the public names."""

import importlib
import inspect
import re

import pytest

from tests.requirements import ROOT

MODULES = [
    "tfvfs",
    *(f"tfvfs.{name}" for name in ("status", "monitoring", "filesystems", "cache", "plugins")),
    *(f"tfvfs.{name}" for name in ("formats", "runtime", "conformance", "bridge", "gfile", "cli")),
]


def public_things(module):
    for name in module.__all__:
        yield name, (value := getattr(module, name))
        for base in value.__mro__ if inspect.isclass(value) else ():
            for member, raw in vars(base).items() if base.__module__.startswith("tfvfs") else ():
                if member[0] != "_" and (inspect.isfunction(raw) or isinstance(raw, property)):
                    yield f"{name}.{member}", getattr(value, member)


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    things = public_things(importlib.import_module(name))
    assert [name for name, value in things if not inspect.getdoc(value)] == []


@pytest.mark.parametrize("module", [*MODULES, "tfvfs.formats.protos"])
def test_every_public_name_is_in_the_manual(module):
    """As code: a word of the prose that happens to be a name does not count."""
    pages = [page for page in (ROOT / "docs").rglob("*.md") if page.name != "architecture.md"]
    text = "\n".join(page.read_text() for page in pages)
    words = {*re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)))}
    assert [name for name in importlib.import_module(module).__all__ if name not in words] == []
