"""What commands take: names, and the options that go before or after any command."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

import click

from tfvfs._system import paths, split_uri
from tfvfs.plugins import Env, default_env
from tfvfs.status import InvalidArgumentError, NotFoundError


class _Name(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "URI"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # More likely an unset variable than the working directory.
        if not value:
            self.fail('a name is empty; the working directory is ".".', param, ctx)
        return value


NAME = _Name()


def without_view(value: object) -> object:
    """An argument without fsspec's ``tfvfs://``, so that a job's settings can be pasted."""
    if isinstance(value, tuple):
        return tuple(map(without_view, value))
    return value.removeprefix(paths.VIEW) if isinstance(value, str) else value


def last_name(uri: str) -> str:
    return split_uri(uri)[1].rstrip("/").rpartition("/")[2]


def _collect(
    context: click.Context, parameter: click.Parameter, values: tuple[object, ...]
) -> None:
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
        click.Option(
            ["--stats"],
            is_flag=True,
            expose_value=False,
            callback=lambda context, parameter, given: _collect(context, parameter, (given,)),
            help="Afterwards, show requests and cache use on stderr.",
        ),
    ]


def configured_env(context: click.Context, arguments: Mapping[str, object]) -> Env:
    env = default_env()
    for plugin in context.meta.get("tfvfs.plugin", ()):
        env.load_plugin(plugin)
    schemes = list(dict.fromkeys(_schemes([v for k, v in arguments.items() if k != "scheduler"])))
    for setting in context.meta.get("tfvfs.option", ()):
        _apply(env, setting, schemes)
    return env


def wants_stats(context: click.Context) -> bool:
    return any(context.meta.get("tfvfs.stats", ()))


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


def reading_once(context: click.Context) -> Env:
    """The command's Env without the cache in memory, which would only cost time to fill."""
    cache = dataclasses.replace(context.obj.cache_config, max_bytes=0)
    env: Env = context.obj.new_client(cache, stats=True)
    context.obj = env
    return env
