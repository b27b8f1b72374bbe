"""The contract's table of operations, on a dict: what random sequences are compared with."""

import fnmatch

from tfvfs.status import Code

DIRECTORY = None


class Refused(Exception):
    def __init__(self, code: Code) -> None:
        self.code = code


def parent(path: str) -> str:
    return path.rpartition("/")[0]


class Model:
    """``tree`` maps each path to its content or to DIRECTORY. Parents are always checked."""

    def __init__(self) -> None:
        self.tree: dict[str, bytes | None] = {"": DIRECTORY}

    def drop_empty_directories(self) -> None:
        files = [path for path, data in self.tree.items() if data is not DIRECTORY]
        for path in [path for path, data in self.tree.items() if path and data is DIRECTORY]:
            if not any(file.startswith(path + "/") for file in files):
                del self.tree[path]

    def has_parent(self, path: str) -> bool:
        return self.tree.get(parent(path), b"") is DIRECTORY

    def read_bytes(self, path: str) -> bytes:
        data = self._find(path)
        if data is None:
            raise Refused(Code.FAILED_PRECONDITION)
        return data

    def write_bytes(self, path: str, data: bytes) -> None:
        self._not_directories(path)
        self._find(parent(path))
        self.tree[path] = data

    def create(self, path: str, data: bytes) -> None:
        self._not_directories(path)
        if path in self.tree:
            raise Refused(Code.ALREADY_EXISTS)
        self.write_bytes(path, data)

    def append(self, path: str, data: bytes) -> None:
        self.write_bytes(path, (self.tree.get(path) or b"") + data)

    def region(self, path: str) -> bytes:
        if not (data := self.read_bytes(path)):
            raise Refused(Code.INVALID_ARGUMENT)
        return data

    def get_file_size(self, path: str) -> int:
        return len(self.read_bytes(path))

    def is_directory(self, path: str) -> bool:
        return self._find(path) is DIRECTORY

    def path_exists(self, path: str) -> bool:
        return path in self.tree

    def get_children(self, path: str) -> list[str]:
        if not self.is_directory(path):
            raise Refused(Code.FAILED_PRECONDITION)
        return sorted(p.rpartition("/")[2] for p in self.tree if p and parent(p) == path)

    def create_dir(self, path: str) -> None:
        self._valid(path)
        if path in self.tree:
            raise Refused(Code.ALREADY_EXISTS)
        self._find(parent(path))
        self.tree[path] = DIRECTORY

    def recursively_create_dir(self, path: str) -> None:
        self._valid(path + "/below")
        while path:
            self.tree[path] = DIRECTORY
            path = parent(path)

    def delete_file(self, path: str) -> None:
        self.read_bytes(path)
        del self.tree[path]

    def delete_dir(self, path: str) -> None:
        if self.get_children(path):
            raise Refused(Code.FAILED_PRECONDITION)
        del self.tree[path]

    def delete_recursively(self, path: str) -> None:
        self._find(path)
        for gone in [path, *(other for other in self.tree if other.startswith(path + "/"))]:
            del self.tree[gone]

    def copy_file(self, source: str, target: str) -> None:
        self._not_directories(source, target)
        self.write_bytes(target, self.read_bytes(source))

    def rename_file(self, source: str, target: str) -> None:
        self.copy_file(source, target)
        if source != target:
            del self.tree[source]

    def glob(self, pattern: str) -> list[str]:
        parts = pattern.split("/")
        return sorted(
            path
            for path in self.tree
            if path
            and path.count("/") == len(parts) - 1
            and all(map(fnmatch.fnmatchcase, path.split("/"), parts))
        )

    def _valid(self, path: str) -> None:
        while path := parent(path):
            if self.tree.get(path) is not DIRECTORY:
                raise Refused(Code.FAILED_PRECONDITION)

    def _not_directories(self, *paths: str) -> None:
        for path in paths:
            self._valid(path)
            if self.tree.get(path, b"") is DIRECTORY:
                raise Refused(Code.FAILED_PRECONDITION)

    def _find(self, path: str) -> bytes | None:
        self._valid(path)
        if path not in self.tree:
            raise Refused(Code.NOT_FOUND)
        return self.tree[path]
