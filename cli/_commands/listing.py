"""``tfvfs ls``, ``du`` and ``stat``."""

import dataclasses
import datetime
from collections.abc import Callable, Iterator
from typing import Any

import click

from tfvfs._system import parallel_map, under
from tfvfs.cli._options import NAME, ONLY_LONG_HELP, is_all_buckets
from tfvfs.cli._output import Failures, byte_size, columns, json_option, print_json, printable
from tfvfs.filesystems import FileStatistics
from tfvfs.plugins import Env
from tfvfs.status import StatusError

_Row = dict[str, Any]
_human_option = click.option(
    "-h", "--human-readable", "human", is_flag=True, help="Show sizes in KiB, MiB and so on."
)


@click.command(context_settings=ONLY_LONG_HELP)
@_human_option
@click.argument("uris", nargs=-1, type=NAME, metavar="[URI]...")
@click.option("-l", "long", is_flag=True, help="Also show each one's size and time.")
@click.option("-R", "--recursive", is_flag=True, help="List whole trees, each path on a line.")
@json_option
@click.pass_obj
def ls(
    env: Env, uris: tuple[str, ...], long: bool, recursive: bool, human: bool, as_json: bool
) -> None:
    """List directories, or the working directory. "s3://" lists your buckets."""
    files: list[_Row] = []
    folders: list[tuple[str, list[_Row]]] = []
    with Failures() as failures:
        for uri in uris or (".",):
            with failures.passed_over():
                if is_all_buckets(env, uri):
                    if recursive:
                        raise click.UsageError("-R takes one bucket at a time.")
                    names, folder = env.bucket_names(uri), FileStatistics(is_directory=True)
                    folders.append((uri, [_row(name, uri + name, folder) for name in names]))
                    continue
                found = env.stat(uri)
                if found.is_directory or uri.endswith("/"):
                    folders.append((uri, _children(env, uri, recursive, long or as_json, failures)))
                else:
                    files.append(_row(uri, uri, found))
        if as_json:
            print_json({"entries": files + [row for _, rows in folders for row in rows]})
            return
        lines = list(_lines(files, long, human))
        for uri, rows in folders:
            if len(uris) > 1:
                lines += [""] * bool(lines) + [f"{printable(uri)}:"]
            lines += _lines(rows, long, human)
        if lines:
            click.echo("\n".join(lines))


@click.command(context_settings=ONLY_LONG_HELP)
@_human_option
@click.argument("uris", nargs=-1, type=NAME, metavar="[URI]...")
@json_option
@click.pass_obj
def du(env: Env, uris: tuple[str, ...], human: bool, as_json: bool) -> None:
    """Add up the bytes of the files under directories. Symbolic links do not count."""
    rows = []
    with Failures() as failures:
        for uri in uris or (".",):
            with failures.passed_over():
                files = size = 0
                try:
                    for entry in env.scan(uri, True, on_error=failures.report):
                        if entry.stat and not (entry.is_directory or entry.is_link):
                            files, size = files + 1, size + entry.stat.length
                except NotADirectoryError:
                    files, size = 1, env.get_file_size(uri)
                rows.append({"uri": uri, "bytes": size, "files": files})
                if not as_json:
                    click.echo(f"{byte_size(size) if human else size}\t{printable(uri)}")
        if as_json:
            print_json({"entries": rows})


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


def _children(env: Env, folder: str, deep: bool, detailed: bool, failures: Failures) -> list[_Row]:
    unknown = set()

    def failed(error: StatusError) -> None:
        unknown.add(error.filename)
        failures.report(error)

    found = env.scan(folder, deep, stats=detailed, on_error=failed)
    entries = sorted(found, key=lambda entry: (entry.name, entry.is_directory))
    if not detailed:
        return [{"name": name} for name in dict.fromkeys(entry.name for entry in entries)]
    rows = []
    for entry in entries:
        rows.append(_row(entry.name, under(folder, entry.name), entry.stat or FileStatistics()))
        if rows[-1]["uri"] in unknown or (entry.is_link and entry.stat == FileStatistics()):
            rows[-1] |= {"length": None, "mtime_nsec": None}
    return rows


def _lines(rows: list[_Row], long: bool, human: bool) -> Iterator[str]:
    if not long:
        yield from (printable(row["name"]) for row in rows)
        return
    shown: Callable[[int], str] = byte_size if human else str
    sizes = ["?" if row["length"] is None else shown(row["length"]) for row in rows]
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
