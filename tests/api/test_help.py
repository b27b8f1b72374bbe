"""What ``help()`` shows of the public names."""

import importlib
import inspect

import pytest

from tests.api.surface import MODULES


def public_things(module):
    for name in module.__all__:
        yield name, (value := getattr(module, name))
        for base in value.__mro__ if inspect.isclass(value) else ():
            for member, raw in vars(base).items() if base.__module__.startswith("tfvfs") else ():
                if member[0] != "_" and (inspect.isfunction(raw) or isinstance(raw, property)):
                    yield f"{name}.{member}", getattr(value, member)


@pytest.mark.parametrize("name", ["tfvfs", *(f"tfvfs.{name}" for name in MODULES.split())])
def test_every_public_name_has_a_docstring(name):
    things = public_things(importlib.import_module(name))
    assert [name for name, value in things if not inspect.getdoc(value)] == []
