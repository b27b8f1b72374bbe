"""TensorFlow's filesystem operations, on an Env. ``plugin.c`` calls each by its name."""

import contextlib
import ctypes
import itertools
import logging
import os
import threading
import traceback
from dataclasses import dataclass
from typing import Any

from tfvfs._system import ask_for_huge_pages, redact, split_uri
from tfvfs.bridge._library import Call, Library, buffer_of
from tfvfs.filesystems import WritableFile
from tfvfs.formats._internal import as_saved
from tfvfs.plugins import Env
from tfvfs.status import (
    CancelledError,
    Code,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    StatusError,
    builtin_code,
)

_PIECE_BYTES = 8 << 20

_log = logging.getLogger("tfvfs")

# TensorFlow's C++ code, which no patch reaches, reads some of these as "nothing there".
_WORTH_A_WARNING = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.UNAVAILABLE)


@dataclass(frozen=True)
class Failure:
    """What TensorFlow was told, and the class of the exception behind it."""

    kind: type[BaseException]
    code: Code
    message: str


def _is_only_at(env: Env, uri: str, tidy: str) -> bool:
    with contextlib.suppress(InvalidArgumentError):  # The store may have no such keys.
        return not env.path_exists(tidy) and env.path_exists(uri)
    return False


def _forget_frames(error: BaseException) -> None:
    """An error can be kept, and its frames hold views of memory that TensorFlow will free."""
    for link in (error, error.__cause__, error.__context__):
        traceback.clear_frames(link.__traceback__ if link else None)


class Operations:
    def __init__(self, tensorflow_folder: str) -> None:
        self.envs: dict[str, Env] = {}
        self._files: dict[int, Any] = {}
        self._handles = itertools.count(1)
        self.failures: dict[int, list[Failure]] = {}
        """What has failed in each thread that has put a list here."""
        self._warned: set[Code] = set()
        self.library = Library(tensorflow_folder, self._dispatch)

    def has_writers(self) -> bool:
        return any(isinstance(file, WritableFile) for file in list(self._files.values()))

    def _dispatch(self, address: int) -> None:
        """Every exception becomes a code and a message."""
        call = Call.from_address(address)
        call.code = Code.CANCELLED
        try:
            getattr(self, call.operation.decode())(call)
            call.code = Code.OK
        except BaseException as error:
            self._fail(call, error)

    def _fail(self, call: Call, error: BaseException) -> None:
        if isinstance(error, StatusError):
            code, message = error.code, error.message
        else:
            stopping = isinstance(error, SystemExit | KeyboardInterrupt)
            code = Code.CANCELLED if stopping else Code.UNKNOWN
            code, message = builtin_code(error) or code, redact(f"{type(error).__name__}: {error}")
        call.code = code
        if (seen := self.failures.get(threading.get_ident())) is not None:
            seen.append(Failure(type(error), code, message))
        self.library.reply(call, message.replace("\0", " ").encode(errors="backslashreplace"))
        if code in _WORTH_A_WARNING and code not in self._warned:
            self._warned.add(code)
            _log.warning("TensorFlow was told %s: %s", code.name, message)

    def _route(self, call: Call) -> tuple[Env, str]:
        uri = os.fsdecode(call.path)
        env = self.envs[split_uri(uri)[0]]
        tidy = as_saved(uri)
        # What another program has saved under the doubled slash stays within reach.
        if tidy != uri and call.operation != b"new_writer" and _is_only_at(env, uri, tidy):
            return env, uri
        return env, tidy

    def _keep(self, call: Call, file: object) -> None:
        handle = call.results[0] = next(self._handles)
        self._files[handle] = file

    def _names(self, call: Call, names: list[str]) -> None:
        self.library.reply(call, b"\0".join(map(os.fsencode, names)))
        call.results[0] = len(names)

    # Files.

    def new_reader(self, call: Call) -> None:
        env, uri = self._route(call)
        self.library.keep_collecting()
        # TensorBoard keeps a log open, and expects to see it grow.
        self._keep(
            call, env.new_random_access_file(uri, follow="tfevents" in os.path.basename(uri))
        )

    def read(self, call: Call) -> None:
        file = self._files[call.handle]
        with buffer_of(call) as buffer:
            # A tensor or a whole file goes into fresh memory.
            ask_for_huge_pages(buffer[: max(file.size - call.offset, 0)])
            try:
                count = call.results[0] = file.read_into(call.offset, buffer)
            except BaseException as error:
                _forget_frames(error)
                raise
        if count < call.size:
            raise OutOfRangeError("read fewer bytes than requested")

    def new_region(self, call: Call) -> None:
        with Env.new_read_only_memory_region(*self._route(call)) as region:
            self.library.reply(call, bytes(region))

    def new_writer(self, call: Call) -> None:
        self._keep(call, Env.new_writable_file(*self._route(call)))

    def new_appender(self, call: Call) -> None:
        file = Env.new_appendable_file(*self._route(call))
        self._keep(call, file)
        call.results[1] = file.tell()

    def append(self, call: Call) -> None:
        # Copies, since a driver may keep what it is given, and TensorFlow frees its memory.
        for start in range(0, call.size, _PIECE_BYTES):
            piece = ctypes.string_at(call.buffer + start, min(_PIECE_BYTES, call.size - start))
            self._files[call.handle].append(piece)

    def sync(self, call: Call) -> None:
        self.append(call)
        self._files[call.handle].sync()

    def close(self, call: Call) -> None:
        self.append(call)
        self._files[call.handle].close()

    def close_dropped(self, call: Call) -> None:
        try:
            self.close(call)
        except StatusError as error:  # Nobody is left to return it to.
            _log.error("a file that TensorFlow never closed could not be published: %s", error)

    def refuse(self, call: Call) -> None:
        self._files[call.handle].flush()  # Raises the failure itself, if that got this far.
        raise CancelledError("an earlier write was interrupted, so the file is not published")

    def release(self, call: Call) -> None:
        file = self._files.pop(call.handle)
        if isinstance(file, WritableFile):
            file.abort()  # It is closed by now, unless a write failed.
        else:
            file.close()

    # Paths.

    def create_dir(self, call: Call) -> None:
        Env.create_dir(*self._route(call))

    def recursively_create_dir(self, call: Call) -> None:
        Env.recursively_create_dir(*self._route(call))

    def delete_file(self, call: Call) -> None:
        Env.delete_file(*self._route(call))

    def delete_dir(self, call: Call) -> None:
        Env.delete_dir(*self._route(call))

    def delete_recursively(self, call: Call) -> None:
        try:
            Env.delete_recursively(*self._route(call))
        except StatusError as error:
            call.results[:2] = error.undeleted_files, error.undeleted_dirs
            raise
        call.results[:2] = 0, 0

    def rename_file(self, call: Call) -> None:
        (env, source), target = self._route(call), as_saved(os.fsdecode(call.target))
        try:
            env.rename_file(source, target)
        except IsADirectoryError:
            if not (env.path_exists(source) and env.is_directory(source)):
                raise
            env.rename_dir(source, target)  # As on a local disk.

    def copy_file(self, call: Call) -> None:
        Env.copy_file(*self._route(call), as_saved(os.fsdecode(call.target)))

    def path_exists(self, call: Call) -> None:
        env, uri = self._route(call)
        if not env.path_exists(uri):
            raise NotFoundError(f"{redact(uri)} not found")

    def stat(self, call: Call) -> None:
        stat = Env.stat(*self._route(call))
        call.results[:] = stat.length, stat.mtime_nsec, stat.is_directory

    def get_file_size(self, call: Call) -> None:
        call.results[0] = Env.get_file_size(*self._route(call))

    def get_children(self, call: Call) -> None:
        self._names(call, Env.get_children(*self._route(call)))

    def get_matching_paths(self, call: Call) -> None:
        self._names(call, Env.get_matching_paths(*self._route(call)))

    def flush_caches(self, call: Call) -> None:
        for env in list(self.envs.values()):
            env.flush_caches()
