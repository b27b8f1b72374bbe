"""``tfvfs ls`` and ``tfvfs stat``."""

import dataclasses
import datetime
from collections.abc import Iterator
from typing import Any

import click

from tfvfs._system.tasks import parallel_map
from tfvfs.cli._options import NAME, under
from tfvfs.cli._output import Failures, columns, json_option, print_json, printable
from tfvfs.filesystems import Entry, FileStatistics
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError, StatusError

_Row = dict[str, Any]


@click.command()
@click.argument("uris", nargs=-1, type=NAME, metavar="[URI]...")
@click.option("-l", "long", is_flag=True, help="Also show each one's size and time.")
@json_option
@click.pass_obj
def ls(env: Env, uris: tuple[str, ...], long: bool, as_json: bool) -> None:
    """List directories, or the working directory."""
    files: list[_Row] = []
    folders: list[tuple[str, list[_Row]]] = []
    with Failures() as failures:
        for uri in uris or (".",):
            with failures.passed_over():
                found = env.stat(uri)
                if found.is_directory or uri.endswith("/"):
                    folders.append((uri, _children(env, uri, long or as_json, failures)))
                else:
                    files.append(_row(uri, uri, found))
        if as_json:
            print_json({"entries": files + [row for _, rows in folders for row in rows]})
            return
        lines = list(_lines(files, long))
        for uri, rows in folders:
            if len(uris) > 1:
                lines += [""] * bool(lines) + [f"{printable(uri)}:"]
            lines += _lines(rows, long)
        if lines:
            click.echo("\n".join(lines))


@click.command()
@click.argument("uris", nargs=-1, required=True, type=NAME, metavar="URI...")
@json_option
@click.pass_obj
def stat(env: Env, uris: tuple[str, ...], as_json: bool) -> None:
    """Show the kind, size, time and signature of files."""
    rows = []
    with Failures() as failures:
        for uri, found in zip(uris, parallel_map(lambda u: _look(env, u), uris), strict=True):
            if isinstance(found, StatusError):
                failures.report(found)
            else:
                rows.append(_row(uri, uri, found))
        if as_json:
            print_json({"entries": rows})
            return
        for row in rows:
            facts = [
                ["kind", "directory" if row["is_directory"] else "file"],
                ["length", str(row["length"])],
                ["modified", _time(row["mtime_nsec"])],
                ["signature", row["signature"] or "-"],
            ]
            click.echo("\n".join([printable(row["uri"]), *columns(facts, "<<")]))


def _look(env: Env, uri: str) -> FileStatistics | StatusError:
    try:
        return env.stat(uri)
    except StatusError as error:
        return error


def _row(name: str, uri: str, found: FileStatistics) -> _Row:
    return {"name": name, "uri": uri, **dataclasses.asdict(found)}


def _children(env: Env, folder: str, detailed: bool, failures: Failures) -> list[_Row]:
    filesystem = env._route(folder)[0]
    entries, traits = filesystem.entries(folder), filesystem.driver.capabilities
    if not detailed:
        return [{"name": name} for name in dict.fromkeys(entry.name for entry in entries)]

    def look(entry: Entry) -> FileStatistics | StatusError:
        if entry.is_directory and traits.object_store:
            return FileStatistics(is_directory=True)
        return _look(env, under(folder, entry.name))

    rows = []
    looks = parallel_map(look, entries) if traits.cacheable else map(look, entries)
    for entry, found in zip(entries, looks, strict=True):
        uri = under(folder, entry.name)
        if isinstance(found, FileStatistics):
            rows.append(_row(entry.name, uri, found))
            continue
        if not isinstance(found, NotFoundError):  # A dangling link, or deleted just now.
            failures.report(found)
        unknown = _row(entry.name, uri, FileStatistics(is_directory=entry.is_directory))
        rows.append(unknown | {"length": None, "mtime_nsec": None})
    return rows


def _lines(rows: list[_Row], long: bool) -> Iterator[str]:
    if not long:
        yield from (printable(row["name"]) for row in rows)
        return
    sizes = ["?" if row["length"] is None else str(row["length"]) for row in rows]
    width = max(map(len, sizes), default=0)
    for row, size in zip(rows, sizes, strict=True):
        kind, time = "d" if row["is_directory"] else "-", _time(row["mtime_nsec"])
        yield f"{kind} {size:>{width}} {time:<20} {printable(row['name'])}"


def _time(nanoseconds: int | None) -> str:
    if not nanoseconds:
        return "-"
    try:
        moment = datetime.datetime.fromtimestamp(nanoseconds // 10**9, datetime.UTC)
    except (ValueError, OverflowError, OSError):
        return "?"
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
