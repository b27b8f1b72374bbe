"""Listing a whole directory tree, and moving one."""

import errno
from dataclasses import dataclass, field

from tfvfs._system.paths import join
from tfvfs._system.tasks import parallel_map
from tfvfs.filesystems._contract.errors import Operation, fast_path
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import Transfer
from tfvfs.filesystems._driver import FileStatistics
from tfvfs.status import FailedPreconditionError, InvalidArgumentError
from tfvfs.status._errors import NotDirectoryError


@dataclass
class Tree:
    """Paths relative to the root, as the store spells them. A parent precedes its children."""

    files: list[str] = field(default_factory=list)
    directories: list[str] = field(default_factory=list)
    """On an object store, only those that have a marker."""
    linked_directories: list[str] = field(default_factory=list)
    """Symbolic links to directories, which are not entered."""
    special_files: list[str] = field(default_factory=list)
    """Pipes, sockets and devices, which a copy could wait on for ever."""


def list_tree(filesystem: FileSystem, uri: str) -> Tree:
    driver, tree = filesystem.driver, Tree()
    with Operation(driver, "list", uri):
        root = filesystem.path(uri)
        with fast_path(driver):
            for key in sorted(driver.list_keys(root)):
                name = key[len(root) + 1 :]
                if name.endswith("/"):
                    tree.directories.append(name[:-1])
                elif name:
                    tree.files.append(name)
            return tree
        pending = [""]
        for folder in pending:
            entries = filesystem.guards.children(join(root, folder) if folder else root)
            for entry in sorted(entries, key=lambda entry: entry.name):
                name = join(folder, entry.name)
                if entry.is_special:
                    tree.special_files.append(name)
                elif not entry.is_directory:
                    tree.files.append(name)
                elif entry.is_link:
                    tree.linked_directories.append(name)
                else:
                    tree.directories.append(name)
                    pending.append(name)
        return tree


def move_directory(origin: FileSystem, source: str, destination: FileSystem, target: str) -> None:
    """Moves a tree to a name that is free or an empty directory.

    Where the store cannot do that at once, every file is copied before any is deleted, and only
    the versions that were copied are deleted.
    """
    with Operation(origin.driver, "rename", source, target):
        old, new = origin.path(source), destination.path(target)
        one_driver = origin.driver is destination.driver
        origin.guards.writable()
        destination.guards.writable()
        if one_driver and origin.driver._same_file(old, new):
            return
        if origin.driver._is_root(old):
            raise FailedPreconditionError("refusing to move a whole filesystem or bucket")
        old = old.rstrip("/") or old  # With the slash, the system would follow a link.
        is_link = not origin.guards.stat(old, origin.driver._stat_link).is_directory
        if one_driver:
            with fast_path(origin.driver):
                (origin.driver.rename if is_link else origin.driver._rename_directory)(old, new)
                return
        if is_link:  # Moving file by file would empty the directory that it points to.
            raise FailedPreconditionError("it is a link to a directory, and cannot be moved there")
        there = destination.guards.find(new)
        if there is None:
            destination.guards.parent(new)
        if one_driver and new.startswith(old + "/"):
            raise InvalidArgumentError("a directory cannot be moved into itself")
        if there is not None and not there.is_directory:
            raise NotDirectoryError("the target is a file")
        if there is not None and any(destination.guards.children(new)):
            raise FailedPreconditionError("the target is not empty", errno=errno.ENOTEMPTY)
        _move_files(origin, source, destination, target)


def _move_files(origin: FileSystem, source: str, destination: FileSystem, target: str) -> None:
    tree = list_tree(origin, source)
    source, target = source.rstrip("/"), target.rstrip("/")
    for name in [*tree.linked_directories, *tree.special_files]:
        raise FailedPreconditionError(f"{name} is a link or a special file, and cannot be copied")
    # Some stores and proxies resolve ".." in a key, so it could leave the target there too.
    unfit = {".", ".."} if destination.driver.capabilities.object_store else {"", ".", ".."}
    for name in [*filter(None, tree.directories), *tree.files]:
        if unfit & set(name.split("/")):
            raise InvalidArgumentError(f"the key {name!r} cannot be a path on the target")
    folders = {name.rpartition("/")[0] for name in tree.files} if destination.guards.strict else ()
    for name in sorted({"", *tree.directories, *folders}):
        destination.recursively_create_dir(f"{target}/{name}")

    def copy(name: str) -> tuple[Transfer, FileStatistics | None]:
        transfer = Transfer(origin, f"{source}/{name}", destination, f"{target}/{name}")
        return transfer, transfer.copy("rename")

    copied = [(transfer, stat) for transfer, stat in parallel_map(copy, tree.files) if stat]
    list(parallel_map(lambda pair: pair[0].delete_source(pair[1]), copied))
    root = origin.path(source)
    left_behind = False
    for path in [*(f"{root}/{name}" for name in reversed(tree.directories)), root]:
        if any(origin.guards.children(path)):
            left_behind = True
        else:
            origin.driver.remove_dir(path)
    if left_behind:
        raise FailedPreconditionError(
            "the target has all that was listed, but files that arrived since stay in the source",
            errno=errno.ENOTEMPTY,
        )
