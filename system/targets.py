"""Where the files of several sources will go, to find a clash before anything is written."""

from typing import Generic, TypeVar

from tfvfs._system.layouts import folders_above

T = TypeVar("T")


class Targets(Generic[T]):
    """For each file, and for each folder that holds one, the source that brings it."""

    def __init__(self) -> None:
        self.files: dict[str, T] = {}
        self.folders: dict[str, T] = {}

    def add(self, place: str, source: T) -> None:
        self.files[place] = source
        self.folders.update(dict.fromkeys(folders_above(place), source))

    def of_another_kind(self, place: str) -> list[T]:
        """The sources that make a folder of this file's name, or a file of one of its folders."""
        found = (self.folders.get(place), *map(self.files.get, folders_above(place)))
        return [source for source in found if source is not None]
