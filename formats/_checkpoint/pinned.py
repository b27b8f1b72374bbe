"""A checkpoint whose files describe themselves, with no index that holds their checksums."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

from numpy.typing import NDArray

from tfvfs._system import parallel_map, scheme_of
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry
from tfvfs.formats._paths import anchored
from tfvfs.formats._searching import stat_all
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, NotFoundError


class PinnedFiles:
    """The version of every file is fixed when this is made, so no read mixes two saves. It is safe
    from many threads and across a fork. A subclass knows the format."""

    format: str
    keys: dict[str, Any]
    """The names of the tensors, sorted."""

    def __init__(
        self, prefix: str, uris: list[str], env: Env, file: RandomAccessFile | None = None
    ) -> None:
        """``file`` is the only one of ``uris``, if that is open already."""
        self.prefix, self.uris, self.shards, self._env = prefix, uris, len(uris), env
        self._anchors = [anchored(uri) for uri in uris]
        self._versions = [file.stat] if file else _versions(env, uris)

    @property
    def index(self) -> Self:
        return self

    def entry(self, name: str) -> Entry:
        raise NotImplementedError

    def fetch_entries(self, names: Iterable[str]) -> None:
        """Fetches at once what ``entry`` would fetch one after another."""

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        raise NotImplementedError

    def read_rows(self, name: str, entry: Entry, start: int, stop: int) -> NDArray[Any]:
        return self.read([name])[name][start:stop].copy()

    @contextlib.contextmanager
    def _open(self, shard: int) -> Iterator[RandomAccessFile]:
        uri, anchor, version = self.uris[shard], self._anchors[shard], self._versions[shard]
        if version is None:
            raise NotFoundError(
                f"the shard {uri} is missing; copy it beside the others", filename=uri
            )
        try:
            with self._env.open_version(anchor, version) as file:
                yield file
            if scheme_of(uri) == "file":  # Only this shows a write in place.
                self._env.open_version(anchor, version).close()
        except AbortedError as error:
            raise AbortedError(
                f"cannot read {uri}: it was overwritten or deleted after the checkpoint was "
                "opened; load it again",
                filename=uri,
            ) from error


def _versions(env: Env, uris: list[str]) -> list[FileStatistics | None]:
    """None for a shard that is missing. The others' tensors can still be read."""

    def find(uri: str) -> FileStatistics | None:
        with contextlib.suppress(NotFoundError):
            return env.stat(uri)
        return None

    with contextlib.suppress(NotFoundError):
        return [*stat_all(env, uris)]
    return list(parallel_map(find, uris))
