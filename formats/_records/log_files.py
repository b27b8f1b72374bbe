"""Which files of a folder are event logs, and which only have a log's name in theirs."""

import dataclasses
import re

from tfvfs.filesystems import Entry
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._paths import join
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError

_RUN_DEPTH = 4
_SIDECAR = re.compile(
    r"""\A\.  # macOS's ._NAME, Hadoop's .NAME.crc, rsync's .NAME.Ab3xQz
    | [:\uf03a](Zone\.Identifier|com\.[\w.]+)\Z  # a stream of Windows, copied as a file
    | (\.(crc|md5|sha1|sha256|lock|bak|tmp|temp|gstmp|part|partial|crdownload|download)|~)\Z
    """,
    re.VERBOSE,
)
_USUAL = re.compile(r"\.tfevents\.\d")
_DOWNLOAD = re.compile(r"(.*tfevents\.\d+\..+)\.([0-9a-fA-F]{8})", re.DOTALL)


def final_name(name: str) -> str:
    """The name that boto3 and ``aws s3 sync`` give this file, if it is a download of theirs."""
    return found[1] if (found := _DOWNLOAD.fullmatch(name)) else name


def log_names(env: Env, folder: str) -> list[str]:
    """The names of the event logs directly in a folder, sorted."""
    return _logs_among(env, folder, list(env.scan(folder, stats=False)))


def _logs_among(env: Env, folder: str, entries: list[Entry]) -> list[str]:
    files = {entry.name for entry in entries if not (entry.is_directory or entry.is_special)}
    names = []
    for name in sorted(name for name in files if "tfevents" in name and not _SIDECAR.search(name)):
        final = final_name(name)
        # Eight hex digits in lower case may also be a suffix that the log's writer chose.
        if name == final or (final not in files and name[-8:] == name[-8:].lower()):
            names.append(name)
    # No writer of logs gives these names, so the content decides.
    odd = [n for n in names if not _USUAL.search(n) or n.rpartition(".")[0] in files]
    strangers = {name for name in odd if _is_of_another_kind(env, join(folder, name))}
    return [name for name in names if name not in strangers]


def _is_of_another_kind(env: Env, uri: str) -> bool:
    try:
        with env.new_random_access_file(uri) as file:
            kind = identify(file)
            if kind is Kind.GZIP:
                return uri.endswith((".tar.gz", ".tgz")) or (
                    uri.endswith(".gz") and env.path_exists(uri.removesuffix(".gz"))
                )
            return kind not in (Kind.EVENTS, Kind.RECORDS, Kind.UNKNOWN, Kind.EMPTY)
    except NotFoundError:
        return True


def runs_under(env: Env, folder: str) -> dict[str, list[str]]:
    """The logs of each run, by the run's path from ``folder``, a few levels down at most."""
    if names := log_names(env, folder):  # A folder with logs of its own is one run.
        return {"": [join(folder, name) for name in names]}
    found: dict[str, list[Entry]] = {}
    for entry in env.scan(folder, max_depth=_RUN_DEPTH + 1, stats=False):
        run, _, name = entry.name.rpartition("/")
        if "tfevents" in name and "/." not in f"/{run}":
            found.setdefault(run, []).append(dataclasses.replace(entry, name=name))
    logs = {run: _logs_among(env, join(folder, run), found[run]) for run in sorted(found)}
    return {
        run: [join(folder, f"{run}/{n}") for n in names] for run, names in logs.items() if names
    }
