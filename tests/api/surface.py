"""Describes the public surface of the installed tfvfs: its names, signatures and flags.

``python -m tests.api.surface > tests/api/released.json`` stores it, at a release.
"""

import dataclasses
import enum
import importlib
import inspect
import json

import click

MODULES = "status monitoring filesystems cache plugins formats runtime conformance bridge gfile cli"
PROTOCOLS = {
    f"__{name}__"
    for name in ["call", "enter", "exit", "iter", "next", "len", "getitem", "contains", "bytes"]
}


def parameters(function):
    """Each as ``name KIND`` or ``name KIND=default``."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [f"{p.name} {p.kind.name}{default(p.default)}" for p in found if p.name != "self"]


def default(value):
    if value is inspect.Parameter.empty:
        return ""
    plain = isinstance(value, str | bytes | int | float | tuple | None)
    return f"={value!r}" if plain else "=..."


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tfvfs.")]
    for base in cls.__mro__[1:-1]:
        if base.__module__ == "builtins" or base in ours:
            yield f"{name} is a {base.__name__}", []
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    for member in [*fields, *(member for base in ours for member in vars(base))]:
        if not member.startswith("_") or member in PROTOCOLS:
            value = getattr(cls, member, None)
            yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) else []
    for member in cls if issubclass(cls, enum.Enum) else ():
        yield f"{name}.{member.name} == {member.value}", []


def flags(name, command):
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield name, [f"{p.nargs} POSITIONAL_ONLY{'' if p.required else '=...'}" for p in arguments]
    for option in command.params:
        for flag in option.opts + option.secondary_opts if option not in arguments else ():
            yield f"{name} {flag}{'' if option.is_flag else ' VALUE'}", []
    for inner in getattr(command, "commands", {}).values():
        yield from flags(f"{name} {inner.name}", inner)


def describe():
    found = {}
    for module in ["tfvfs", *(f"tfvfs.{name}" for name in MODULES.split())]:
        for name in importlib.import_module(module).__all__:
            value = getattr(importlib.import_module(module), name)
            own = not (isinstance(value, type) and issubclass(value, enum.Enum))
            found[f"{module}.{name}"] = parameters(value) if own else []
            if isinstance(value, type):
                found.update(members(name, value))
    found.update(flags("$ tfvfs", importlib.import_module("tfvfs.cli._main").group))
    found.update(flags("$ bridge", importlib.import_module("tfvfs.bridge.__main__")._prepare))
    env = importlib.import_module("tfvfs").Env()
    for scheme in ("file", "memory", "s3"):
        for key, value in env.get_configuration(scheme).items():
            found[f"option {scheme}.{key}{default(value)}"] = []
    return found


def breaks(released, now):
    """Why a program that was written against ``released`` could fail against ``now``."""
    for name, old in released.items():
        if name not in now:
            yield f"{name} is gone"
        elif not accepts_every_call(old, now[name]):
            yield f"{name} took {old}, and takes {now[name]}"


def accepts_every_call(old, new):
    new = [required if (required := one.partition("=")[0]) in old else one for one in new]
    positional = [one for one in old if "KEYWORD_ONLY" not in one and "VAR_KEYWORD" not in one]
    added = [one for one in new if one not in old]
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and all("=" in one or "VAR_" in one for one in added)
    )


if __name__ == "__main__":
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(describe().items())]
    print("{\n" + ",\n".join(lines) + "\n}")
