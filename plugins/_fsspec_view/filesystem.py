"""An Env as an fsspec filesystem: ``tfvfs://`` and then any of our URIs."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.implementations.local import make_path_posix
from fsspec.utils import isfilelike

from tfvfs._system import paths, redact
from tfvfs.filesystems._internal import WriteStream, as_text
from tfvfs.plugins._fsspec_view import many
from tfvfs.plugins._fsspec_view.browsing import (
    WILDCARD,
    Browser,
    scheme_and_rest,
    text_of,
    texts_of,
)
from tfvfs.plugins._fsspec_view.files import BlockFile, Unpacked, ViewWriter, writer_class
from tfvfs.plugins._fsspec_view.ranges import read_slices
from tfvfs.plugins._fsspec_view.storage_options import refuse_others, take_attributes
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)


class View(Browser):
    """Opens, copies, moves and deletes."""

    default_attributes: Mapping[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.env,)

    # Files.

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        attributes, (path, version) = take_attributes(kwargs), self._version(path, kwargs)
        if "w" in mode or "x" in mode:
            is_local = text_of(path).startswith("file://")
            defaults = {} if is_local else self.default_attributes
            attributes = {**defaults, **kwargs.pop("_kept", {}), **attributes}
        refuse_others(kwargs, "encoding", "errors", "newline", "autocommit")
        uri = self._uri(path)
        binary_mode = mode.replace("t", "").replace("b", "") + "b"
        codec = compr[get_compression(uri, compression)] if compression else None
        codec = None if codec is compr[None] else codec
        text = (kwargs.get("encoding") or "utf-8", kwargs.get("errors"), kwargs.get("newline"))
        if binary_mode == "rb":
            reader: Any = self.env.open(uri, "rb", version=version)
            vars(reader).update(
                fs=self, path=self._strip_protocol(path), size=reader.seek(0, os.SEEK_END)
            )
            reader.seek(0)
            reader = Unpacked(codec(reader, mode="r")) if codec else reader
            return reader if "b" in mode else as_text(reader, *text)
        autocommit = kwargs.get("autocommit", not self._intrans)
        if binary_mode == "ab" and not autocommit:
            raise UnimplementedError("an append cannot be part of a transaction")
        try:
            stream = self.env.open(uri, binary_mode, version=version, attributes=attributes)
        except NotFoundError:  # Users of fsspec expect a write to make its directory.
            self.env.recursively_create_dir(self._uri(self._parent(uri)))
            stream = self.env.open(uri, binary_mode, version=version, attributes=attributes)
        writer: Any = writer_class(uri, mode)(cast(WriteStream, stream), autocommit, codec)
        if not autocommit and self._intrans:
            self.transaction.files.append(writer)
        return writer if "b" in mode else as_text(writer, *text)

    def _open(self, path: Any, mode: str = "rb", **kwargs: Any) -> Any:
        """fsspec's ``blockcache`` calls this, and needs a file of fsspec's own kind."""
        if mode == "rb" and kwargs.get("cache_type") == "none":
            return BlockFile(self, path, self.open(path, mode), kwargs.get("block_size"))
        return self.open(path, mode, **kwargs)

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        refuse_others(kwargs, "version_id")
        with self.open(path, "rb", version_id=kwargs.get("version_id")) as file:
            first, last, _ = slice(start, end).indices(file.size)
            file.seek(first)
            return bytes(file.read(-1 if end is None else max(last - first, 0)))

    def cat_ranges(
        self,
        paths: Any,
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[Any]:
        refuse_others(kwargs)
        if not isinstance(paths, list):
            raise TypeError("cat_ranges takes a list of paths")
        starts, ends = (
            one if isinstance(one, Iterable) else [one] * len(paths) for one in (starts, ends)
        )
        wanted = zip(map(self._uri, paths), map(slice, starts, ends), strict=True)
        found = read_slices(self.env, list(wanted))
        if on_error != "return":
            for error in (one for one in found if isinstance(one, Exception)):
                raise error
        return found

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any
    ) -> Any:
        part = kwargs.pop("start", None), kwargs.pop("end", None)
        if self.version_aware and isinstance(path, str) and "?versionId=" in path:
            return self.cat_file(path, *part, **kwargs)
        names = self.expand_path(texts_of(path), recursive=recursive)
        if not isinstance(path, list) and names == [self._strip_protocol(path)]:
            return self.cat_file(names[0], *part, **kwargs)
        found = dict(zip(names, self.cat_ranges(names, *part, **kwargs), strict=True))
        if recursive:
            found = {n: one for n, one in found.items() if not isinstance(one, IsADirectoryError)}
        errors = {name: one for name, one in found.items() if isinstance(one, Exception)}
        for error in errors.values() if on_error == "raise" else ():
            raise error
        return {n: one for n, one in found.items() if on_error == "return" or n not in errors}

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        with self.open(path, _writing_mode(mode), **kwargs) as file:
            file.write(value)

    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        files = path if isinstance(path, dict) else {path: value}
        many.run(
            lambda _, name: self.pipe_file(name, files[name], **kwargs),
            [("?", name) for name in files],
            lambda source: True,
        )

    def _stream(self, source: str, target: str, mode: str, kwargs: dict[str, Any]) -> None:
        """A copy through this machine, of an old version or with new attributes."""
        version_id, kept = kwargs.pop("version_id", None), {}
        if not target.startswith("file://"):
            name, version = self._version(source, {"version_id": version_id})
            with contextlib.suppress(UnimplementedError):
                kept = self.env.attributes(self._uri(name), version)
        kept.pop("version-id", None)
        if "storage-class" in self.default_attributes:
            kept.pop("storage-class", None)
        with (
            self.open(source, "rb", version_id=version_id) as old,
            self.open(target, mode, _kept=kept, **kwargs) as new,
        ):
            shutil.copyfileobj(old, new, 8 << 20)

    def _gives_attributes(self, source: str, target: str, kwargs: dict[str, Any]) -> bool:
        """As in S3, a copy of an object takes only the storage class from the defaults."""
        names = self.default_attributes.keys()
        is_own = bool(names) if source.startswith("file://") else "storage-class" in names
        return (is_own and not target.startswith("file://")) or bool(take_attributes(dict(kwargs)))

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        source, target = self._uri(path1), self._uri(path2)
        is_old = kwargs.get("version_id") or (self.version_aware and "?versionId=" in source)
        if not is_old and self.env.is_directory(source):
            self.env.recursively_create_dir(target, like=source)
            return
        if is_old or self._gives_attributes(source, target, kwargs):
            self._stream(source, target, "wb", kwargs)
            return
        refuse_others(kwargs)
        self._make_parent(target)
        if self._intrans:
            stream = WriteStream(self.env.new_copy(source, target), redact(target), "wb")
            self.transaction.files.append(ViewWriter(stream, False, None))
        else:
            self.env.copy_file(source, target)

    def get_file(
        self, rpath: Any, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, **kwargs: Any
    ) -> None:
        if isfilelike(lpath) or kwargs.get("outfile") is not None:
            super().get_file(rpath, lpath, callback, **kwargs)
            return
        self.cp_file(rpath, _local(lpath), **kwargs)
        if not os.path.isdir(lpath):
            callback.set_size(size := os.path.getsize(lpath))
            callback.relative_update(size)

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        source, target = self._uri(_local(lpath)), self._uri(rpath)
        if _writing_mode(mode) == "wb" or os.path.isdir(lpath):
            self.cp_file(source, target, **kwargs)
        elif self._gives_attributes(source, target, kwargs):
            self._stream(source, target, "xb", kwargs)
        elif self._intrans:
            raise UnimplementedError('a put with mode="create" cannot be part of a transaction')
        else:
            refuse_others(kwargs)
            self._make_parent(target)
            self.env.copy_file(source, target, overwrite=False)
        if not os.path.isdir(lpath):
            callback.set_size(size := os.path.getsize(lpath))
            callback.relative_update(size)

    # Many files. For a name with a wildcard in it, fsspec would also choose another target.

    def _pairs(
        self, source: str, target: Any, recursive: bool, maxdepth: int | None
    ) -> tuple[list[str], list[str]]:
        """The sources and targets for one literal name, by the rules of ``cp``."""
        name, goal = self._strip_protocol(source), self._strip_protocol(target)
        directory = self.env.is_directory(self._uri(name))
        into = text_of(target).endswith("/") or self.isdir(goal)
        if into and not (directory and source.endswith("/")):
            goal = paths.join(goal, scheme_and_rest(name)[1].rpartition("/")[2])
        if not directory:
            return [name], [goal]
        names = self._tree(name, maxdepth, maxdepth is None) if recursive else []
        tails = [one[len(name) :].removeprefix("/") for one in names]
        return names, [paths.join(goal, tail) if tail else goal for tail in tails]

    def _is_odd_name(self, path: Any) -> bool:
        return isinstance(path, str) and bool(WILDCARD.search(path)) and self.exists(path)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **kwargs: Any,
    ) -> None:
        path1, path2 = texts_of(path1), texts_of(path2)
        if self._is_odd_name(path1):
            path1, path2 = self._pairs(path1, path2, recursive, maxdepth)
        pairs = many.planned(self, "copy", path1, path2, recursive=recursive, maxdepth=maxdepth)

        def copy_one(source: str, target: str, callback: Any) -> None:
            with contextlib.suppress(*[FileNotFoundError] if on_error == "ignore" else []):
                self.cp_file(source, target, **kwargs)

        self._run(copy_one, pairs, DEFAULT_CALLBACK, is_file=self.isfile)

    def _run(
        self,
        call: Callable[..., None],
        pairs: list[many.Pair],
        callback: Any,
        local: bool = False,
        is_file: Callable[[str], bool] = os.path.isfile,
    ) -> None:
        def one(source: str, target: str) -> None:
            with callback.branched(source, target) as child:
                call(source, target, callback=child)
            with lock:
                callback.relative_update(1)

        lock = threading.Lock()
        callback.set_size(len(pairs))
        if pairs:
            makes_folders = local or self.env.needs_directories(self._uri(pairs[0][1]))
            many.run(one, pairs, lambda source: makes_folders or is_file(source))
            callback.absolute_update(len(pairs))

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        rpath = texts_of(rpath)
        if self._is_odd_name(rpath):
            rpath, targets = self._pairs(rpath, _local(lpath), recursive, maxdepth)
            lpath = [target.removeprefix("file://") for target in targets]
        pairs = many.planned(self, "get", rpath, lpath, recursive=recursive, maxdepth=maxdepth)
        self._run(functools.partial(self.get_file, **kwargs), pairs, callback, local=True)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        rpath = texts_of(rpath)
        if isinstance(lpath, str) and WILDCARD.search(lpath) and os.path.exists(lpath):
            sources, rpath = self._pairs(_local(lpath), rpath, recursive, maxdepth)
            lpath = [source.removeprefix("file://") for source in sources]
        pairs = many.planned(self, "put", lpath, rpath, recursive=recursive, maxdepth=maxdepth)
        self._run(functools.partial(self.put_file, **kwargs), pairs, callback)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """It deletes only what it has moved."""
        refuse_others(kwargs)
        if isinstance(path1, list):
            many = isinstance(path2, list)
            targets = path2 if many else [f"{self._strip_protocol(path2)}/"] * len(path1)
            for one, target in zip(path1, targets, strict=True):
                self.mv(one, target, recursive, maxdepth)
            return
        source = self._strip_protocol(path1)
        if (matches := self._to_remove(source, maxdepth)) != [source]:
            outermost = sorted(set(matches) - {m for m in matches if self._parent(m) in matches})
            self.mv(outermost, path2, recursive, maxdepth)
            return
        if source == self._strip_protocol(path2):
            self.info(source)
            return
        if self.isdir(source) and not recursive:
            raise FailedPreconditionError("mv moves a directory only with recursive=True")
        if self._strip_protocol(path2).startswith(source + "/"):
            raise InvalidArgumentError("a directory cannot be moved into itself")
        self._move(source, self._pairs(text_of(path1), path2, True, None)[1][0], maxdepth)

    def _move(self, name: str, goal: str, depth: int | None) -> None:
        """Into a directory that exists, or to a limited depth, it goes child by child."""
        is_directory = self.env.is_directory(self._uri(name))
        if is_directory and self._is_link(name):  # Its files are not ours to move.
            raise FailedPreconditionError("mv cannot move a symbolic link to a directory")
        if not is_directory or (depth is None and not self.exists(goal)):
            self._make_parent(self._uri(goal))
            (self.env.rename_dir if is_directory else self.env.rename_file)(
                self._uri(name), self._uri(goal)
            )
        elif depth != 0 and name != goal:
            self.env.recursively_create_dir(self._uri(goal), like=self._uri(name))
            for child in self.env.get_children(self._uri(name)):
                self._move(paths.join(name, child), paths.join(goal, child), depth and depth - 1)
            # A prefix goes with its last key, and what lies deeper stays.
            with contextlib.suppress(NotFoundError, *[FailedPreconditionError] if depth else []):
                self.env.delete_dir(self._uri(name))

    def _is_link(self, directory: str) -> bool:
        return not self.env.stat_link(self._uri(directory)).is_directory

    def rm(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> None:
        refuse_others(kwargs)
        for one in path if isinstance(path, list) else [path]:
            names = self._to_remove(one, maxdepth)
            for name in reversed(names):
                with contextlib.suppress(*[NotFoundError] if len(names) > 1 else []):
                    self._remove(name, recursive, maxdepth)

    def _remove(self, name: str, recursive: bool, maxdepth: int | None) -> None:
        if not recursive:
            self.rm_file(name)
        elif maxdepth is None:
            self.env.delete_recursively(self._uri(name))
        else:
            is_link = self.info(name)["type"] == "directory" and self._is_link(name)
            for file in [name] if is_link else self.find(name, maxdepth):
                self.rm_file(file)

    def rm_file(self, path: Any) -> None:
        self.env.delete_file(self._uri(path))

    # Directories.

    def _is_in_a_bucket(self, uri: str) -> bool:
        return self.env.capabilities(paths.place_for_options(uri)).object_store

    def _make_parent(self, uri: str) -> None:
        if self.env.needs_directories(uri):
            self.env.recursively_create_dir(self._uri(self._parent(uri)))

    def mkdir(self, path: Any, create_parents: bool = True, **kwargs: Any) -> None:
        # UPath always gives a mode. It matters only if it keeps somebody out of a real directory.
        if kwargs.get("mode", 0o777) & 0o055 == 0o055 or self._is_in_a_bucket(self._uri(path)):
            kwargs.pop("mode", None)
        refuse_others(kwargs)
        if create_parents:
            self.makedirs(path)
        else:
            self.env.create_dir(self._uri(path))

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            self.env.create_dir(self._uri(path))  # It raises ALREADY_EXISTS.
        self.env.recursively_create_dir(self._uri(path))

    def rmdir(self, path: Any) -> None:
        self.env.delete_dir(self._uri(path))


def _writing_mode(mode: str) -> str:
    if mode not in ("create", "overwrite"):
        raise InvalidArgumentError(f'mode is "create" or "overwrite", not {mode!r}')
    return "xb" if mode == "create" else "wb"


def _local(path: Any) -> str:
    text = os.fspath(path)
    return f"file://{make_path_posix(text).rstrip('/') or '/'}{'/' * text.endswith('/')}"
