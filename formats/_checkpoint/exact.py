"""Opening the checkpoint at exactly one prefix, as a graph's ops do. A state file is not followed,
since it could point outside what the graph is allowed."""

from collections.abc import Callable

from tfvfs.formats._checkpoint.bundle import shard_uri
from tfvfs.formats._checkpoint.index import Index
from tfvfs.formats._checkpoint.reading import Checkpoint
from tfvfs.formats._checkpoint.v1 import find_v1
from tfvfs.formats._searching import FileSearch, settled
from tfvfs.plugins import Env
from tfvfs.status import NotFoundError


def open_prefix(prefix: str, env: Env, readable: Callable[[str], str]) -> Checkpoint:
    """``readable`` raises for a file that may not be read, and otherwise returns its URI."""
    uri = readable(prefix + ".index")

    def search(files: FileSearch) -> Checkpoint:
        if (file := files.open(uri)) is None:
            if old := find_v1(prefix, files, readable):
                return Checkpoint(old, env)
            files.raise_if_denied("a checkpoint", uri)
            raise NotFoundError(f"no checkpoint at {prefix}: {uri} is missing", filename=uri)
        with file:
            index = Index(uri, file, files)
        for shard in range(min(index.shards, 100_000)):
            readable(shard_uri(prefix, shard, index.shards))
        return Checkpoint(index, env)

    return settled(env, search)
