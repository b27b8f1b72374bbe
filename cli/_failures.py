"""Telling the user of a failure, and going on past one."""

import contextlib
from collections.abc import Iterator

import click

from tfvfs._system.secrets import redact
from tfvfs.cli._terminal import printable
from tfvfs.status import StatusError

FAILED = 1


def say(message: str) -> None:
    click.echo(f"tfvfs: {printable(redact(message))}", err=True)


def described(error: StatusError | MemoryError) -> str:
    if isinstance(error, StatusError):
        return f"{error.code.name}: {error.message}"
    return "RESOURCE_EXHAUSTED: out of memory"


class Failures:
    """A ``with`` block whose end makes the exit status 1 if any were reported in it."""

    def __init__(self) -> None:
        self._any = False

    def report(self, error: StatusError) -> None:
        self._any = True
        say(described(error))

    @contextlib.contextmanager
    def passed_over(self) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            self.report(error)

    def __enter__(self) -> "Failures":
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None and self._any:
            click.get_current_context().exit(FAILED)
