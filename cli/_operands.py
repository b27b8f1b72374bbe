"""The names that commands take. Each is literal, and none is a pattern."""

import click

from tfvfs._system.paths import join, split_uri


class _Name(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "URI"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        # More likely an unset variable than the working directory.
        if not value:
            self.fail('a name is empty; the working directory is ".".', param, ctx)
        return value


NAME = _Name()


def without_final_slash(uri: str) -> str:
    """A root keeps its slash."""
    path = split_uri(uri)[1]
    return uri.rstrip("/") if path.strip("/") else uri


def last_name(uri: str) -> str:
    return split_uri(uri)[1].rstrip("/").rpartition("/")[2]


def under(folder: str, name: str) -> str:
    """``name`` as it stands, even if it starts with a slash. An empty one is the folder."""
    return join(without_final_slash(folder), name) if name else folder
