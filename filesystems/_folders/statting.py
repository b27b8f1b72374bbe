"""``Env.stat_many``: on an object store, one listing answers for many files."""

import contextlib
import itertools
from collections.abc import Sequence

from tfvfs._system import layouts, parallel_map, split_uri
from tfvfs.filesystems._contract.transfer import Route
from tfvfs.filesystems._driver import FileStatistics
from tfvfs.status import StatusError
from tfvfs.status._internal import ABSENT


def stat_many(route: Route, uris: Sequence[str]) -> list[FileStatistics | None]:
    def find(uri: str) -> FileStatistics | None:
        with contextlib.suppress(*ABSENT):
            return route(uri).stat(uri)
        return None

    buckets: dict[str, set[str]] = {}
    for uri in uris:
        if (path := split_uri(uri)[1]) != uri and "/" in path:
            buckets.setdefault(uri[: len(uri) - len(path) + path.index("/")], set()).add(uri)
    found: dict[str, FileStatistics | None] = {}
    for wanted in buckets.values():
        found |= _listed(route, wanted)
    missing = sorted({*uris} - found.keys())
    found |= zip(missing, parallel_map(find, missing), strict=True)
    return [found[uri] for uri in uris]


def _listed(route: Route, wanted: set[str]) -> dict[str, FileStatistics]:
    listed: dict[str, FileStatistics] = {}
    folder, last = layouts.split(min(wanted))[0], max(wanted)
    while not last.startswith(folder):
        folder = layouts.split(folder[:-1])[0]
    if len(wanted) < 3 or not route(folder).backend.facts.capabilities.object_store:
        return listed
    is_deep = any("/" in uri[len(folder) :] for uri in wanted)
    with contextlib.suppress(StatusError):  # A role may read what it may not list.
        entries = route(folder).scan(folder, None if is_deep else 1, False, None)
        # Among very many other keys, asking about each file is quicker.
        for entry in itertools.islice(entries, 999 + 60 * len(wanted)):
            if entry.is_directory:
                continue
            if entry.stat and (uri := folder.rstrip("/") + "/" + entry.name) in wanted:
                listed[uri] = entry.stat
            if entry.stat is None or len(listed) == len(wanted):
                break
    return listed
