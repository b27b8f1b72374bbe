"""``--plugin`` and ``-o``, which set up the Env before or after the name of any command."""

import functools
from collections.abc import Iterator
from typing import Any

import click

from tfvfs.filesystems._paths import split_uri
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, NotFoundError


def _collect(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> None:
    context.meta.setdefault(f"tfvfs.{parameter.name}", []).extend(values)


def env_options() -> list[click.Parameter]:
    option = functools.partial(click.Option, multiple=True, expose_value=False, callback=_collect)
    return [
        option(["--plugin"], metavar="MODULE|FILE.py", help="Load a storage plugin."),
        option(
            ["-o", "--option"],
            metavar="[SCHEME.]KEY=VALUE",
            help="Set an option of that scheme, or of those in the command's URIs.",
        ),
    ]


def configurable(command: click.Command) -> click.Command:
    run = command.callback
    assert run is not None

    def configure_and_run(**arguments: Any) -> Any:
        context = click.get_current_context()
        for plugin in context.meta.get("tfvfs.plugin", ()):
            context.obj.load_plugin(plugin)
        schemes = list(dict.fromkeys(_schemes(list(arguments.values()))))
        for setting in context.meta.get("tfvfs.option", ()):
            _apply(context.obj, setting, schemes)
        return run(**arguments)

    command.params += env_options()
    command.callback = configure_and_run
    return command


def _schemes(value: object) -> Iterator[str]:
    if isinstance(value, str) and "://" in value:
        yield split_uri(value)[0]
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _schemes(item)


def _apply(env: Env, setting: str, schemes: list[str]) -> None:
    name, equals, value = setting.partition("=")
    if not equals or not name:
        raise click.UsageError("-o takes KEY=VALUE or SCHEME.KEY=VALUE.")
    scheme, _, key = name.rpartition(".")
    refusals = []
    targets = [scheme] if scheme else schemes or ["file"]
    for target in targets:
        try:
            env.set_configuration(target, key, value)
        except NotFoundError as refusal:
            refusals.append(refusal.message)
    if len(refusals) == len(targets):
        raise InvalidArgumentError("; ".join(refusals))
