"""What commands take: names, and the options that go before or after any command."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tfvfs._system import paths, split_uri
from tfvfs.plugins import Env, default_env
from tfvfs.status import InvalidArgumentError, NotFoundError, StatusError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

F = TypeVar("F", bound=Callable[..., Any])

_MOST_COMPLETIONS = 5000


class _Name(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "URI"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # More likely an unset variable than the working directory.
        if not value:
            self.fail('a name is empty; the working directory is ".".', param, ctx)
        return value

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        if "://" not in incomplete:
            return [CompletionItem(incomplete, type="file")]
        folder, names = incomplete[: incomplete.rindex("/") + 1], []
        with contextlib.suppress(StatusError, click.UsageError):
            env = configured_env(ctx, {"uri": incomplete})
            if is_all_buckets(env, folder):
                names = [f"{name}/" for name in env.bucket_names(folder)]
            else:
                entries = itertools.islice(env.scan(folder, stats=False), _MOST_COMPLETIONS)
                names = [entry.name + "/" * entry.is_directory for entry in entries]
        uris = (folder + name for name in names if name.isprintable())
        return [CompletionItem(uri) for uri in uris if uri.startswith(incomplete)]


NAME = _Name()
ONLY_LONG_HELP = {"help_option_names": ["--help"]}
"""For a command whose -h is for sizes."""


def filter_options(command: F) -> F:
    for name, text in (("exclude", "Leave these alone."), ("include", "Take only these files.")):
        command = click.option(f"--{name}", multiple=True, metavar="PATTERN", help=text)(command)
    return command


def is_all_buckets(env: Env, uri: str) -> bool:
    return uri.endswith("://") and not split_uri(uri)[1] and env.capabilities(uri).buckets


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
        option(["--profile"], metavar="NAME", help="Use this profile of AWS's for S3."),
        option(["--endpoint-url"], metavar="URL", help="Use this server for S3."),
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
    uris = list(_uris([value for key, value in arguments.items() if key != "scheduler"]))
    for key in ("profile", "endpoint_url"):
        for value in context.meta.get(f"tfvfs.{key}", ())[-1:]:
            _set(env, "s3", key, value, uris)
    for setting in context.meta.get("tfvfs.option", ()):
        _apply(env, setting, uris)
    return env


def wants_stats(context: click.Context) -> bool:
    return any(context.meta.get("tfvfs.stats", ()))


def _uris(value: object) -> Iterator[str]:
    if isinstance(value, str) and "://" in value:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _uris(item)


def _apply(env: Env, setting: str, uris: list[str]) -> None:
    name, equals, value = setting.partition("=")
    if not equals or not name:
        raise click.UsageError("-o takes KEY=VALUE or SCHEME.KEY=VALUE.")
    scheme, _, key = name.rpartition(".")
    refusals = []
    schemes = list(dict.fromkeys(map(paths.scheme_of, uris)))
    targets = [scheme] if scheme else schemes or ["file"]
    for target in targets:
        try:
            _set(env, target, key, value, uris)
        except NotFoundError as refusal:
            refusals.append(refusal.message)
    if len(refusals) == len(targets):
        raise InvalidArgumentError("; ".join(refusals))


def _set(env: Env, scheme: str, key: str, value: str, uris: list[str]) -> None:
    """What is typed also lies over the options that the command's buckets have of their own."""
    env.set_configuration(scheme, key, value)
    typed = env.get_configuration(scheme, key)
    buckets = {path.partition("/")[0] for name, path in map(split_uri, uris) if name == scheme}
    for place in (f"{scheme}://{bucket}" for bucket in buckets):
        if key not in env.get_configuration(place) or env.get_configuration(place, key) != typed:
            env.set_configuration(place, key, value)


def reading_once(context: click.Context) -> Env:
    """The command's Env without the cache in memory, which would only cost time to fill."""
    cache = dataclasses.replace(context.obj.cache_config, max_bytes=0)
    env: Env = context.obj.new_client(cache, stats=True)
    context.obj = env
    return env
