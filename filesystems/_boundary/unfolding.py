"""A Backend as a Driver again, for a plugin that wraps a scheme and for the conformance suite."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from tfvfs.filesystems._backend import Backend, Look, Move, Opening, Piece, Way, Writing
from tfvfs.filesystems._driver import (
    Access,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Guarding,
    Page,
    Read,
    Reader,
    Writer,
)
from tfvfs.status import UnimplementedError


class Unfolded(Driver):
    """``at(path)`` gives the backend that serves a path, since a bucket may have its own."""

    def __init__(self, at: Callable[[str], Backend]) -> None:
        self._at = at

    def _at_both(self, source: str, target: str) -> Backend:
        if (backend := self._at(source)) is not self._at(target):
            raise UnimplementedError("the two buckets have options of their own")
        return backend

    @property
    def capabilities(self) -> Capabilities:  # type: ignore[override]
        return self._at("").facts.capabilities

    def stat(self, path: str) -> FileStatistics:
        return self._at(path).stat(path)

    def stat_link(self, path: str) -> FileStatistics:
        return self._at(path).stat(path, Look.LINK)

    def is_directory(self, path: str) -> bool | None:
        with contextlib.suppress(UnimplementedError):
            return self._at(path).stat(path, Look.KIND).is_directory
        return None

    def list(self, path: str, prefix: str) -> Iterator[Entry]:
        yield from (page := self.list_page(path, prefix, None)).entries
        while page.token is not None:
            yield from (page := self.list_page(path, prefix, page.token)).entries

    def list_page(self, path: str, prefix: str, token: object) -> Page:
        return self._at(path).list(path, prefix, token)

    def walk_page(self, path: str, prefix: str, token: object) -> Page:
        return self._at(path).list(path, prefix, token, flat=True)

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        return self._at(path).read(path, offset, length, condition)

    def read_batch(self, reads: Sequence[Read]) -> Sequence[Chunk | None]:
        chunks: dict[int, object] = {}
        for backend in {self._at(read.path) for read in reads}:
            own = {n: r for n, r in enumerate(reads) if self._at(r.path) is backend}
            found = backend.read_batch([Piece(*read[:3]) for read in own.values()])
            chunks |= zip(own, found, strict=False)
        return [c if isinstance(c := chunks.get(n), Chunk) else None for n in range(len(reads))]

    def open_read(self, path: str) -> Reader | None:
        with contextlib.suppress(UnimplementedError):
            return self._at(path).open(path, Opening(by_handle=True))
        return None

    def open_write(self, path: str, condition: Condition) -> Writer:
        return self._at(path).write(path, Writing(condition))

    def open_with_attributes(
        self, path: str, condition: Condition, attributes: Mapping[str, str]
    ) -> Writer:
        return self._at(path).write(path, Writing(condition, attributes=attributes))

    def object_attributes(self, path: str, stat: FileStatistics) -> Mapping[str, str]:
        return self._at(path).facts.object_attributes(path, stat)

    def stat_version(self, path: str, version_id: str) -> FileStatistics:
        return self._at(path).facts.stat_version(path, version_id)

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        return self._at(path).facts.signed_url(path, seconds, method)

    def bucket_names(self) -> Sequence[str]:
        return self._at("").facts.bucket_names()

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        return self._at(path).write(path, Writing(way=Way.APPEND, stat=stat))

    def open_rewrite(self, path: str, stat: FileStatistics) -> Writer:
        return self._at(path).write(path, Writing(way=Way.REWRITE, stat=stat))

    def open_like(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> Writer:
        options = Writing(condition, Way.LIKE, stat, source)
        return self._at_both(source, target).write(target, options)

    def open_in_place(self, path: str, truncate: bool) -> Writer | None:
        with contextlib.suppress(UnimplementedError):
            way = Way.TRUNCATED if truncate else Way.AT_THE_END
            return self._at(path).write(path, Writing(way=way))
        return None

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        return self._at_both(source, target).copy(source, target, stat)

    def rename(self, source: str, target: str) -> None:
        self._at_both(source, target).move(source, target)

    def promote(self, staged: str, target: str) -> None:
        self._at_both(staged, target).move(staged, target, Move.STAGED)

    def rename_dir(self, source: str, target: str) -> None:
        self._at_both(source, target).move(source, target, Move.TREE)

    def delete(self, path: str) -> None:
        self._at(path).delete(path)

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        self._at(path).delete(path, stat)

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        return self._at_both(paths[0], paths[-1]).delete_many(paths)

    def make_dir(self, path: str) -> None:
        self._at(path).make_dir(path)

    def restrict_directory(self, path: str, limit: Access) -> None:
        self._at(path).make_dir(path, limit)

    def remove_dir(self, path: str) -> None:
        self._at(path).remove_dir(path)

    def access_rights(self, path: str) -> Access | None:
        return self._at(path).access(path)

    def resolve(self, path: str) -> str:
        return self._at(path).facts.resolve(path)

    def is_root(self, path: str) -> bool:
        return self._at(path).facts.is_root(path)

    def same_file(self, a: str, b: str) -> bool:
        return self._at(a) is self._at(b) and self._at(a).facts.same_file(a, b)

    def server(self, path: str) -> str:
        return self._at(path).facts.server(path)

    def store_id(self) -> str | None:
        return self._at("").facts.store_id()

    def os_path(self, path: str) -> str | None:
        return self._at(path).facts.os_path(path)

    def honours(self, path: str, condition: Condition) -> bool:
        return self._at(path).facts.honours(path, condition)

    def checksum(self, stat: FileStatistics) -> str | None:
        return self._at("").facts.checksum(stat)

    def checks_transfers(self) -> Guarding:
        return self._at("").facts.checks_transfers()

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        return self._at(path).facts.download_checker(path, stat)
