"""Many files at once: one call to each store, and the ordinary way for whatever that leaves."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from tfvfs._system import parallel_map
from tfvfs.filesystems._backend import Answer, Piece
from tfvfs.filesystems._contract.fetching import RemoteFile
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._driver import Chunk, FileStatistics
from tfvfs.filesystems._files.random_access import RandomAccessFile
from tfvfs.status import StatusError

T = TypeVar("T")

Route = Callable[[str], FileSystem]
Version = tuple[str, FileStatistics]

SMALL_FILE = 1 << 20
"""A larger one is quicker in a thread of its own."""
_AT_ONCE = 32


def read_versions(
    route: Route, versions: Sequence[Version], or_older: bool = False
) -> list[bytes | StatusError]:
    def piece(number: int, path: str) -> Piece | None:
        stat = versions[number][1]
        is_small = stat.signature is not None and 0 < stat.length <= SMALL_FILE
        return Piece(path, 0, stat.length, stat, or_older) if is_small else None

    def read(number: int) -> bytes:
        uri, stat = versions[number]
        with RandomAccessFile(*route(uri).open_version(uri, stat, or_older)) as file:
            return file.read(0, stat.length)

    results: dict[int, bytes | StatusError] = {}
    for number, answer in enumerate(_ask(route, [uri for uri, _ in versions], piece)):
        if isinstance(answer, Chunk) and isinstance(answer.data, bytes):
            results[number] = answer.data
        elif isinstance(answer, StatusError):
            uri = versions[number][0]
            results[number] = route(uri).operation("read", uri).failure(answer)
    left = [number for number in range(len(versions)) if number not in results]
    results |= zip(left, _each(read, left), strict=True)
    return [results[number] for number in range(len(versions))]


def open_many(route: Route, uris: Sequence[str]) -> list[RandomAccessFile | StatusError]:
    answers = _ask(route, uris, lambda number, path: Piece(path, 0, RemoteFile.OPENING_BYTES))

    def open_one(number: int) -> RandomAccessFile:
        uri, start = uris[number], answers[number]
        start = start if isinstance(start, Chunk) else None
        return RandomAccessFile(*route(uri).open_reader(uri, start=start))

    left = [number for number, answer in enumerate(answers) if not isinstance(answer, Chunk)]
    opened = dict(zip(left, _each(open_one, left), strict=True))
    return [opened.get(number) or open_one(number) for number in range(len(uris))]


def _ask(
    route: Route, uris: Sequence[str], piece: Callable[[int, str], Piece | None]
) -> list[Answer]:
    answers: list[Answer] = [None] * len(uris)
    batches: dict[FileSystem, dict[int, Piece]] = {}
    for number, uri in enumerate(uris):
        with contextlib.suppress(StatusError):  # The ordinary way words it.
            filesystem = route(uri)
            if wanted := piece(number, filesystem.path(uri)):
                batches.setdefault(filesystem, {})[number] = wanted
    for filesystem, pieces in batches.items():
        with contextlib.suppress(StatusError):
            found = filesystem.backend.read_batch(list(pieces.values()))
            for number, answer in zip(pieces, found, strict=False):
                answers[number] = answer
    return answers


def _each(call: Callable[[int], T], numbers: list[int]) -> list[T | StatusError]:
    def attempt(number: int) -> T | StatusError:
        try:
            return call(number)
        except StatusError as error:
            return error

    return list(parallel_map(attempt, numbers, _AT_ONCE))
