"""What ``install`` mends in the libraries that save a job's checkpoints.

``served(path)`` tells whether a path has an installed scheme.
"""

import functools
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

from tfvfs._system import logger, process
from tfvfs.plugins import Env

Served = Callable[[object], bool]

_DCP_OPTIONS = (
    *("single_file_per_rank", "sync_files", "thread_count", "per_thread_copy_ahead", "overwrite"),
    *("_extensions", "serialization_format"),
)


def patch_dcp(served: Served, module: Any) -> None:
    """DCP makes these two for a ``checkpoint_id`` that is a URI. Its own writer replaces a save
    file by file, and its own reader makes requests for each tensor."""
    writer, reader = module.FsspecWriter, module.FsspecReader

    def env_for(path: str, storage_options: dict[str, Any]) -> Env:
        env: Env = module.url_to_fs(path, **storage_options)[0].env
        return env

    def new_writer(cls: type, path: Any = None, *arguments: Any, **options: Any) -> Any:
        options |= zip(_DCP_OPTIONS, arguments, strict=False)
        kind = getattr(options.pop("serialization_format", None), "value", "torch_save")
        is_usual = not options.pop("_extensions", None) and kind == "torch_save"
        if not (cls is writer and is_usual and served(path)):
            return object.__new__(cls)
        from tfvfs._dcp.writing import Writer

        own = {name: options.pop(name) for name in _DCP_OPTIONS if name in options}
        return Writer(path, env_for(path, options), **own)

    def new_reader(cls: type, path: Any = None, **options: Any) -> Any:
        if not (cls is reader and served(path)):
            return object.__new__(cls)
        from tfvfs._dcp.reading import Reader

        return Reader(path, env_for(path, options))

    writer.__new__, reader.__new__ = staticmethod(new_writer), staticmethod(new_reader)


def patch_lightning(served: Served, module: Any) -> None:
    """``ckpt_path="last"`` lists the folder, and takes each name for a local path."""
    original = module.ModelCheckpoint._find_last_checkpoints

    @functools.wraps(original)
    def find(self: Any, trainer: Any) -> set[str]:
        folder = str(self._ModelCheckpoint__resolve_ckpt_dir(trainer))
        if not served(folder):
            return set(original(self, trainer))
        # Without a dirpath, it would look on the local disk until the job has started.
        self._fs = module.get_filesystem(folder)
        return {f"{folder.rstrip('/')}/{os.path.basename(one)}" for one in original(self, trainer)}

    module.ModelCheckpoint._find_last_checkpoints = find


class StrayFolders:
    """A library that takes ``s3://bucket`` for a local path makes the folder ``s3:``."""

    def __init__(self, schemes: Collection[str]) -> None:
        self._schemes, self._told = schemes, set[str]()
        sys.addaudithook(self._audit)
        process.at_exit(self, StrayFolders.look)  # Compiled code makes folders unheard.

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.fsdecode(arguments[0])
            for scheme in self._schemes:
                if (at := f"/{path}/".find(f"/{scheme}:/")) >= 0:
                    self._tell(scheme, path[: at + len(scheme) + 1])

    def look(self) -> None:
        for scheme in self._schemes:
            if os.path.isdir(f"{scheme}:"):
                self._tell(scheme, f"{scheme}:")

    def _tell(self, scheme: str, folder: str) -> None:
        if (folder := os.path.abspath(folder)) not in self._told:
            self._told.add(folder)
            logger().error(
                "NOTHING IS UPLOADED: a library has taken %s://... for a local path, and writes to "
                'the folder %s on this machine. Give it the path from run.local_path(step, "w") '
                'or tfvfs.local_path(uri, "w")',
                *(scheme, folder),
            )
