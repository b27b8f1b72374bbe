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

from tfvfs._system import is_many, redact
from tfvfs.filesystems._internal import WriteStream, as_text
from tfvfs.plugins._fsspec_view import many
from tfvfs.plugins._fsspec_view.arranging import Arranger
from tfvfs.plugins._fsspec_view.browsing import WILDCARD, text_of, texts_of
from tfvfs.plugins._fsspec_view.files import BlockFile, Unpacked, ViewWriter, writer_class
from tfvfs.plugins._fsspec_view.ranges import read_slices
from tfvfs.plugins._fsspec_view.storage_options import refuse_others, take_attributes
from tfvfs.plugins._fsspec_view.transactions import Transaction, joined_by, refuse_to_nest
from tfvfs.status import InvalidArgumentError, NotFoundError, UnimplementedError


class View(Arranger):
    """Opens and copies."""

    default_attributes: Mapping[str, str] = {}
    transaction_type = Transaction

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.env,)

    def start_transaction(self) -> Any:
        refuse_to_nest(self)
        (transaction := super().start_transaction()).start()
        return transaction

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
        transaction = joined_by(self)
        autocommit = kwargs.get("autocommit", not transaction)
        if binary_mode == "ab" and not autocommit:
            raise UnimplementedError("an append cannot be part of a transaction")
        try:
            stream = self.env.open(uri, binary_mode, version=version, attributes=attributes)
        except NotFoundError:  # Users of fsspec expect a write to make its directory.
            self.env.recursively_create_dir(self._above(uri))
            stream = self.env.open(uri, binary_mode, version=version, attributes=attributes)
        writer: Any = writer_class(uri, mode)(cast(WriteStream, stream), autocommit, codec)
        if transaction and not autocommit:
            transaction.add(writer, uri)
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
        if not is_many(path) and names == [self._strip_protocol(path)]:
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
        if (transaction := joined_by(self)) and not new.autocommit:
            transaction.note_source(source)

    def _gives_attributes(self, source: str, target: str, kwargs: dict[str, Any]) -> bool:
        """As in S3, a copy of an object takes only the storage class from the defaults."""
        names = self.default_attributes.keys()
        is_own = bool(names) if source.startswith("file://") else "storage-class" in names
        return (is_own and not target.startswith("file://")) or bool(take_attributes(dict(kwargs)))

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        self._copy_one(self._uri(path1), self._uri(path2), kwargs, waits=True)

    def _copy_one(self, source: str, target: str, kwargs: dict[str, Any], waits: bool) -> None:
        """It ``waits`` for the end of a transaction, unless it is a download."""
        if transaction := joined_by(self):
            transaction.refuse_to_read(source)
        is_old = kwargs.get("version_id") or (self.version_aware and "?versionId=" in source)
        if not is_old and self.env.is_directory(source):
            self.env.recursively_create_dir(target, like=source)
            return
        if is_old or self._gives_attributes(source, target, kwargs):
            self._stream(source, target, "wb", kwargs if waits else kwargs | {"autocommit": True})
            return
        refuse_others(kwargs)
        self._make_parent(target)
        if transaction and waits:
            stream = WriteStream(self.env.new_copy(source, target), redact(target), "wb")
            transaction.add(ViewWriter(stream, False, None), target)
            transaction.note_source(source)
        else:
            self.env.copy_file(source, target)

    def get_file(
        self, rpath: Any, lpath: Any = None, callback: Any = DEFAULT_CALLBACK, **kwargs: Any
    ) -> None:
        if isfilelike(lpath) or kwargs.get("outfile") is not None:
            super().get_file(rpath, lpath, callback, **kwargs)
            return
        self._copy_one(self._uri(rpath), self._uri(_local(lpath)), kwargs, waits=False)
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
        elif joined_by(self):
            raise UnimplementedError('a put with mode="create" cannot be part of a transaction')
        else:
            refuse_others(kwargs)
            self._make_parent(target)
            self.env.copy_file(source, target, overwrite=False)
        if not os.path.isdir(lpath):
            callback.set_size(size := os.path.getsize(lpath))
            callback.relative_update(size)

    # Many files. For a name with a wildcard in it, fsspec would also choose another target.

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
        top, path2 = texts_of(path1), texts_of(path2)
        path1 = top
        if self._is_odd_name(path1):
            path1, path2 = self._pairs(path1, path2, recursive, maxdepth)
        pairs = many.planned(self, "copy", path1, path2, recursive=recursive, maxdepth=maxdepth)
        self._make_folders(top, pairs)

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
        top = rpath = texts_of(rpath)
        if self._is_odd_name(rpath):
            rpath, targets = self._pairs(rpath, _local(lpath), recursive, maxdepth)
            lpath = [target.removeprefix("file://") for target in targets]
        pairs = many.planned(self, "get", rpath, lpath, recursive=recursive, maxdepth=maxdepth)
        self._make_folders(top, [(source, _local(target)) for source, target in pairs])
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
        lpath, rpath = list(lpath) if is_many(lpath) else lpath, texts_of(rpath)
        top = lpath if is_many(lpath) else _local(lpath)
        if isinstance(lpath, str) and WILDCARD.search(lpath) and os.path.exists(lpath):
            sources, rpath = self._pairs(_local(lpath), rpath, recursive, maxdepth)
            lpath = [source.removeprefix("file://") for source in sources]
        pairs = many.planned(self, "put", lpath, rpath, recursive=recursive, maxdepth=maxdepth)
        self._make_folders(top, [(_local(source), target) for source, target in pairs])
        self._run(functools.partial(self.put_file, **kwargs), pairs, callback)


def _writing_mode(mode: str) -> str:
    if mode not in ("create", "overwrite"):
        raise InvalidArgumentError(f'mode is "create" or "overwrite", not {mode!r}')
    return "xb" if mode == "create" else "wb"


def _local(path: Any) -> str:
    text = os.fspath(path)
    return f"file://{make_path_posix(text).rstrip('/') or '/'}{'/' * text.endswith('/')}"
