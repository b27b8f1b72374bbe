"""The TOML file of mounts and options, which every Env reads."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tfvfs._system import is_scheme, split_uri, uri_text
from tfvfs.status import InvalidArgumentError

_LARGEST = 1 << 20


@dataclass(frozen=True)
class Config:
    path: str = ""
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By scheme, or by bucket."""
    mounts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name. Each has ``uri``, and may have ``read_only`` and options."""

    def refusal(self, cause: object) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path}: {cause}", filename=self.path)


_inherited = ContextVar[Config | None]("config", default=None)


@contextlib.contextmanager
def inheriting(config: Config) -> Iterator[None]:
    """An Env that is made from another has the file as that one read it."""
    token = _inherited.set(config)
    try:
        yield
    finally:
        _inherited.reset(token)


def read_config() -> Config:
    if (config := _inherited.get()) is not None:
        return config
    named = os.environ.get("TFVFS_CONFIG")
    home = os.environ.get("XDG_CONFIG_HOME", "")
    home = home if os.path.isabs(home) else os.path.expanduser("~/.config")
    config = Config(os.path.expanduser(named) if named else f"{home}/tfvfs/config.toml")
    if not (named or os.path.isfile(config.path)):
        return Config()
    import tomllib

    try:
        with open(config.path, "rb") as file:
            if len(data := file.read(_LARGEST + 1)) > _LARGEST:
                raise config.refusal("it is over 1 MiB")
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise config.refusal(getattr(error, "strerror", None) or error) from None
    for kind, table in tables.items():
        if kind not in ("mounts", "options") or not isinstance(table, dict):
            raise config.refusal(f"{kind} is not one of [mounts.NAME] and [options.SCHEME]")
        for name, values in table.items():
            if not (isinstance(values, dict) and is_scheme(name.partition("://")[0])):
                raise config.refusal(f"{kind}.{name} must be a table that is named as a scheme")
            if kind == "mounts":
                config.mounts[name] = _checked_mount(config, name, values)
            else:
                config.options[name] = values
    return config


def _checked_mount(config: Config, name: str, values: dict[str, Any]) -> dict[str, Any]:
    uri = values.get("uri")
    if not (uri and isinstance(uri, str)):
        raise config.refusal(f'mounts.{name}.uri must be text, as in uri = "s3://bucket/team"')
    if not isinstance(values.get("read_only", False), bool):
        raise config.refusal(f"mounts.{name}.read_only must be true or false")
    try:
        uri_text(uri)
    except InvalidArgumentError as error:
        raise config.refusal(f"mounts.{name}.uri: {error}") from None
    if split_uri(uri)[1] == uri:  # A local folder, as seen from the file.
        folder = os.path.dirname(os.path.abspath(config.path))
        uri = os.path.join(folder, os.path.expanduser(uri))
    return {**values, "uri": uri}
