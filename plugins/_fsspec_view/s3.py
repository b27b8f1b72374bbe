"""What the users of s3fs rely on, beyond what every fsspec filesystem does."""

import asyncio
import contextlib
import mimetypes
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from tfvfs._system import is_many
from tfvfs.filesystems import FileStatistics
from tfvfs.plugins._env import Env
from tfvfs.plugins._fsspec_view import many
from tfvfs.plugins._fsspec_view.browsing import Info
from tfvfs.plugins._fsspec_view.entry_point import EnvFileSystem
from tfvfs.plugins._fsspec_view.storage_options import ATTRIBUTES, refuse_others
from tfvfs.status import InvalidArgumentError, NotFoundError, UnimplementedError

_METHODS = {"get_object": "GET", "put_object": "PUT"}


class LikeS3fs(EnvFileSystem):
    env: Env

    def _is_the_top(self, path: Any) -> bool:
        return self._strip_protocol(path) in ("", "/")

    def _described(self, name: str, stat: FileStatistics) -> Info:
        info = super()._described(name, stat)
        info |= {"Key": name, "Size": info["size"]}
        if stat.is_directory:
            return info | {"StorageClass": "DIRECTORY"}
        return info | {"LastModified": datetime.fromtimestamp(stat.mtime_nsec / 1e9, UTC)}

    def _stat(self, path: Any) -> FileStatistics | None:
        return FileStatistics(is_directory=True) if self._is_the_top(path) else super()._stat(path)

    def _attributes(self, path: Any, stat: FileStatistics) -> dict[str, str]:
        with contextlib.suppress(UnimplementedError):  # A plugin may serve the scheme.
            return {} if stat.is_directory else self.env.attributes(self._uri(path), stat)
        return {}

    def info(self, path: Any, **kwargs: Any) -> Info:
        if self._is_the_top(path):
            return self._described("", FileStatistics(is_directory=True))
        refuse_others(kwargs, "version_id")
        path, stat = self._version(path, kwargs)
        stat = stat or self.env.stat(self._uri(path))
        info, found = (
            self._described(self._strip_protocol(path), stat),
            self._attributes(path, stat),
        )
        if stat.is_directory:
            return info
        return info | {
            "ContentType": found.get("content-type"),
            "StorageClass": found.get("storage-class", "STANDARD"),
            "VersionId": found.get("version-id"),
        }

    def metadata(self, path: Any, **kwargs: Any) -> dict[str, str]:
        refuse_others(kwargs)
        found = self._attributes(path, self.env.stat(self._uri(path))).items()
        return {
            name.removeprefix("meta-").replace("_", "-"): value
            for name, value in found
            if name.startswith("meta-")
        }

    def getxattr(self, path: Any, attr_name: str, **kwargs: Any) -> str | None:
        return self.metadata(path, **kwargs).get(attr_name.replace("_", "-"))

    def ls(self, path: Any, detail: bool = False, **kwargs: Any) -> list[Any]:
        if not self._is_the_top(path):
            return super().ls(path, detail, **kwargs)
        names, folder = self.env.bucket_names(self.protocol), FileStatistics(is_directory=True)
        return [self._described(name, folder) for name in names] if detail else names

    def split_path(self, path: Any) -> tuple[str, str, str | None]:
        name, _, version = self._strip_protocol(path).lstrip("/").partition("?versionId=")
        bucket, _, key = name.partition("/")
        return bucket, key, (version or None) if self.version_aware else None

    def url(self, path: Any, expires: int = 3600, client_method: str = "get_object") -> str:
        if client_method not in _METHODS:
            raise InvalidArgumentError(f"tfvfs signs {' and '.join(_METHODS)}, not {client_method}")
        return self.env.signed_url(self._uri(path), expires, _METHODS[client_method])

    def sign(self, path: Any, expiration: int = 100, **kwargs: Any) -> str:
        return self.url(path, expiration, **kwargs)

    def put_file(self, lpath: Any, rpath: Any, *arguments: Any, **kwargs: Any) -> None:
        guess = mimetypes.guess_type(os.fspath(lpath))[0]
        is_told = "ContentType" in kwargs or ATTRIBUTES["ContentType"] in self.default_attributes
        with contextlib.suppress(UnimplementedError):
            if guess and not is_told:
                return super().put_file(lpath, rpath, *arguments, ContentType=guess, **kwargs)
        return super().put_file(lpath, rpath, *arguments, **kwargs)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        """Only a bucket can be in the way."""
        super().makedirs(path, exist_ok or "/" in self._strip_protocol(path))

    def rm_file(self, path: Any) -> None:
        try:
            super().rm_file(path)
        except NotFoundError:
            if {"?", "["} & {*self._strip_protocol(path)} and self.glob(path):
                advice = 'rm takes only a name with "*" for a pattern; pass it the result of glob'
                raise InvalidArgumentError(advice) from None

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        """What is gone is no error, unless a tree was named and nothing at all was there."""
        refuse_others(kwargs)
        remove, missing = super().rm, list[NotFoundError]()

        def remove_one(one: Any) -> None:
            try:
                remove(one, recursive, maxdepth)
            except NotFoundError as error:
                missing.append(error)

        names = list(path) if is_many(path) else [path]
        if recursive:  # One may hold another.
            for name in names:
                remove_one(name)
        else:
            many.each(remove_one, names)
        if missing and len(missing) == len(names):
            raise missing[0]

    async def set_session(self, *arguments: Any, **kwargs: Any) -> None:
        """There is none to set."""


def _in_a_thread(name: str) -> Callable[..., Any]:
    async def call(self: LikeS3fs, *arguments: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(getattr(self, name), *arguments, **kwargs)

    return call


# What s3fs has as coroutines, for those who pass asynchronous=True.
for _name in (
    *("cat", "cat_file", "cat_ranges", "pipe", "pipe_file", "rm", "rm_file", "mkdir", "makedirs"),
    *("ls", "info", "exists", "isdir", "isfile", "find", "glob", "size", "sizes", "du"),
    *("get", "get_file", "put", "put_file", "copy", "cp_file", "expand_path", "url"),
):
    setattr(LikeS3fs, f"_{_name}", _in_a_thread(_name))
