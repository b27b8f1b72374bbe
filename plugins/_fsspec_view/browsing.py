"""The part of the fsspec view that only looks: names, listings and patterns."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from tfvfs._system import Walk, is_many, layouts, paths, spelt_uri
from tfvfs.filesystems import FileStatistics
from tfvfs.filesystems._internal import Client
from tfvfs.plugins._fsspec_view.storage_options import refuse_others
from tfvfs.status import InvalidArgumentError, NotFoundError
from tfvfs.status._internal import ABSENT

WILDCARD = re.compile(r"[*?\[]")

Info = dict[str, Any]


def text_of(path: Any) -> str:
    return spelt_uri(path) or str(stringify_path(path))


def texts_of(paths: Any) -> Any:
    return list(map(text_of, paths)) if is_many(paths) else text_of(paths)


def scheme_and_rest(path: str) -> tuple[str, str]:
    scheme, separator, rest = path.partition("://")
    return (scheme + separator, rest) if separator and paths.is_scheme(scheme) else ("", path)


def _is_odd_key(uri: str) -> bool:
    return not paths.is_plain(scheme_and_rest(uri)[1].lstrip("/"), empty_parts=False)


def _unless_absent(error: Exception) -> None:
    if not isinstance(error, ABSENT):
        raise error


class Browser(AbstractFileSystem):  # type: ignore[misc]
    """Paths are tfvfs URIs. It keeps no listing, and takes only "missing" for missing."""

    protocol = "tfvfs"
    cachable = version_aware = False

    def __init__(self, env: Client) -> None:
        super().__init__(use_listings_cache=False)
        self.env = env

    # Names.

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        scheme, rest = scheme_and_rest(text_of(path).removeprefix(paths.VIEW))
        return scheme + (rest.rstrip("/") or rest[:1])

    @classmethod
    def _parent(cls, path: Any) -> str:
        scheme, rest = scheme_and_rest(cls._strip_protocol(path))
        return scheme + paths.parent(rest)

    def _uri(self, path: Any) -> str:
        return self._strip_protocol(path) or "."

    def _version(self, path: Any, kwargs: dict[str, Any]) -> tuple[Any, FileStatistics | None]:
        """The version that a call names, in s3fs's ways."""
        version_id = kwargs.pop("version_id", None)
        if self.version_aware and "?versionId=" in text_of(path):
            path, _, version_id = text_of(path).rpartition("?versionId=")
        return path, self.env.stat_version(self._uri(path), version_id) if version_id else None

    # Looking.

    def _described(self, name: str, stat: FileStatistics) -> Info:
        if stat.is_directory:
            return {"name": name, "type": "directory", "size": 0}
        # fsspec's ukey and checksum, and so Dask's keys, are made from all of this.
        mtime = stat.mtime_nsec / 1e9
        return dict(name=name, type="file", size=stat.length, mtime=mtime, signature=stat.signature)

    def _stat(self, path: Any) -> FileStatistics | None:
        try:
            return self.env.stat(self._uri(path))
        except ABSENT:
            return None

    def info(self, path: Any, **kwargs: Any) -> Info:
        refuse_others(kwargs)
        return self._described(self._strip_protocol(path), self.env.stat(self._uri(path)))

    def exists(self, path: Any, **kwargs: Any) -> bool:
        refuse_others(kwargs)
        return self._stat(path) is not None

    lexists = exists

    def isdir(self, path: Any) -> bool:
        return (stat := self._stat(path)) is not None and stat.is_directory

    def isfile(self, path: Any) -> bool:
        return (stat := self._stat(path)) is not None and not stat.is_directory

    def modified(self, path: Any) -> datetime:
        return datetime.fromtimestamp(self.env.stat(self._uri(path)).mtime_nsec / 1e9, UTC)

    def _scan(self, folder: str, maxdepth: int | None, stats: bool) -> dict[str, list[Info]]:
        """By name. An object and a prefix may share one."""
        found: dict[str, list[Info]] = {}
        for entry in self.env.scan(self._uri(folder), True, max_depth=maxdepth, stats=stats):
            dangles = stats and entry.is_link and entry.stat == FileStatistics()
            if not (dangles or layouts.is_ours(entry.name)):
                name = paths.join(folder, entry.name)
                stat = entry.stat or FileStatistics(is_directory=entry.is_directory)
                found.setdefault(name, []).append(self._described(name, stat))
        return dict(sorted(found.items()))

    def ls(self, path: Any, detail: bool = True, **kwargs: Any) -> list[Any]:
        refuse_others(kwargs)
        try:
            found = self._scan(self._strip_protocol(path), 1, detail).values()
            infos = [info for some in found for info in some]
        except NotADirectoryError:
            infos = [self.info(path)]
        return infos if detail else [info["name"] for info in infos]

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = _unless_absent,
        **kwargs: Any,
    ) -> Iterator[Any]:
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgumentError("maxdepth must be at least 1")

        def visit(place: tuple[str, int]) -> tuple[Any, Iterable[tuple[str, int]]] | None:
            # One level at a time: fsspec does not hand on_error down.
            level = AbstractFileSystem.walk(self, place[0], 1, True, on_error, **kwargs)
            if (here := next(level, None)) is None:
                return None
            names = here[1] if place[1] != maxdepth else ()
            return here, ((paths.join(here[0], name), place[1] + 1) for name in names)

        return Walk((path, 1), visit, topdown)

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str | None = "",
        **kwargs: Any,
    ) -> Any:
        """With ``prefix``, as in s3fs, only the names below ``path`` that start with it."""
        refuse_others(kwargs, "_types_only")
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgumentError("maxdepth must be at least 1")
        root = self._strip_protocol(path)
        stat = self._stat(root)
        found = {root: [self._described(root, stat)]} if stat and root else {}
        if stat and stat.is_directory:
            with contextlib.suppress(NotFoundError):  # It was deleted just now.
                found |= self._scan(root, maxdepth, detail and not kwargs.get("_types_only"))
        if prefix:
            start = paths.join(root, "") + prefix
            found = {name: some for name, some in found.items() if name.startswith(start)}
        infos = [i for some in found.values() for i in some if withdirs or i["type"] == "file"]
        return {info["name"]: info for info in infos} if detail else [i["name"] for i in infos]

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> Any:
        refuse_others(kwargs)
        sizes = {n: i["size"] for n, i in self.find(path, maxdepth, withdirs, True).items()}
        return sum(sizes.values()) if total else sizes

    def glob(self, path: Any, maxdepth: int | None = None, **kwargs: Any) -> Any:
        path = text_of(path)
        refuse_others(kwargs, "detail", "withdirs")
        kwargs = {name: kwargs[name] for name in kwargs.keys() & {"detail", "withdirs"}}
        if not WILDCARD.search(path):
            return super().glob(path, maxdepth, **kwargs)
        # A file's size may cost a request, and a plain glob has no use for it.
        return super().glob(path, maxdepth, _types_only=not kwargs.get("detail"), **kwargs)

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> list[str]:
        """A name that exists is never read as a pattern."""
        refuse_others(kwargs, "assume_literal")
        if maxdepth is not None and maxdepth < 1:
            raise InvalidArgumentError("maxdepth must be at least 1")
        found: set[str] = set()
        for name in self._strip_protocol(list(path) if is_many(path) else [path]):
            if self._is_pattern(name) and not kwargs.get("assume_literal"):
                matches = self.glob(name, maxdepth)
                found.update(matches)
                for match in matches if recursive and maxdepth != 1 else ():
                    found.update(self._tree(match, maxdepth and maxdepth - 1, True))
            else:
                found.update(self._tree(name, maxdepth, True) if recursive else [name])
        if not found:
            raise NotFoundError("no file matches the path or pattern")
        return sorted(found)

    def _tree(self, root: str, maxdepth: int | None, withdirs: bool) -> list[str]:
        """What a recursive copy or move takes. No name in it can lead out of the target."""
        names: list[str] = self.find(root, maxdepth, withdirs)
        if any(".." in name[len(root) :].split("/") for name in names):
            raise InvalidArgumentError(f'a key under {root} has ".." in it; rename that first')
        seen: dict[str, str] = {}
        for name in self.find(root, maxdepth) if any(map(_is_odd_key, names)) else ():
            if (twin := seen.setdefault(paths.clean(name), name)) != name:
                raise InvalidArgumentError(f"{twin} and {name} could become one file; rename one")
        return names

    def _is_pattern(self, name: str) -> bool:
        return bool(WILDCARD.search(name)) and not self.exists(name)

    def _to_remove(self, path: Any, recursive: bool, maxdepth: int | None) -> list[str]:
        """What rm or mv acts on. Without a ``*``, a name that is gone never stands for others."""
        name = self._strip_protocol(path)
        if "*" not in name or not self._is_pattern(name):
            return [name]
        found = super().glob(name, maxdepth, detail=True, _types_only=True)
        folders = {one for one, info in found.items() if info["type"] == "directory"}
        if text_of(path).endswith("/"):
            found = folders
        if not found:
            raise NotFoundError("no file matches the path or pattern")
        return sorted(found if recursive else {*found} - folders or found)
