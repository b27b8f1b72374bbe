"""``UPath("tfvfs://s3://...")``, which universal_pathlib finds by an entry point."""

from typing import Any

import fsspec
from upath import UPath

from tfvfs._system import paths

fsspec.get_filesystem_class("tfvfs")  # UPath takes its rules for names from a class that is loaded.


class EnvPath(UPath):
    """Our paths are URIs themselves. UPath would take their scheme for a second protocol."""

    __slots__ = ()

    @property
    def parts(self) -> tuple[str, ...]:
        scheme, rest = paths.split_uri(self.path)
        if rest == self.path or not self.is_absolute():
            return tuple(super().parts)
        top, *names = rest.split("/")
        return f"{scheme}://{top}/", *names

    def __vfspath__(self) -> Any:
        return _prefixed(super().__vfspath__())

    def with_segments(self, *segments: Any) -> Any:
        return super().with_segments(*map(_prefixed, segments[:1]), *segments[1:])

    def rename(self, target: Any, **options: Any) -> Any:
        """As after ``install``: our ``mv`` would put a folder inside one that exists."""
        goal = self.with_segments(target)
        if options or goal == self or not (self.is_dir() and goal.is_dir()):
            return super().rename(target, **options)
        self.fs.mv(f"{self.path}/", goal.path, recursive=True)
        return goal


def _prefixed(segment: Any) -> Any:
    is_uri = isinstance(segment, str) and paths.split_uri(segment)[1] != segment
    return paths.VIEW + segment.removeprefix(paths.VIEW) if is_uri else segment
