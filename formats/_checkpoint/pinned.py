"""A checkpoint whose files describe themselves, with no index that holds their checksums."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Self

from numpy.typing import NDArray

from tfvfs._system import anchored, place_for_options
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._checkpoint.index import Entry
from tfvfs.formats._searching import FileSearch
from tfvfs.status import AbortedError, NotFoundError


class PinnedFiles:
    """The version of every file is fixed when this is made, so no read mixes two saves. It is safe
    from many threads and across a fork. A subclass knows the format."""

    format: str
    keys: dict[str, Any]
    """The names of the tensors, sorted."""

    def __init__(
        self, prefix: str, uris: list[str], files: FileSearch, file: RandomAccessFile | None = None
    ) -> None:
        """``file`` is the only one of ``uris``, if that is open already. The tensors of a shard
        can be read even if another is missing."""
        self.prefix, self.uris, self.shards, self._env = prefix, uris, len(uris), files.env
        self._anchors = [(anchored(files.place(uri)), anchored(uri)) for uri in uris]
        self._versions = [file.stat] if file else files.versions(uris)

    @property
    def index(self) -> Self:
        return self

    def entry(self, name: str) -> Entry:
        raise NotImplementedError

    def metadata(self) -> dict[str, str]:
        return {}

    def fetch_entries(self, names: Iterable[str]) -> None:
        """Fetches at once what ``entry`` would fetch one after another."""

    def read(self, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        raise NotImplementedError

    def read_rows(self, name: str, entry: Entry, start: int, stop: int) -> NDArray[Any]:
        return self.read([name])[name][start:stop].copy()

    @contextlib.contextmanager
    def _open(self, shard: int) -> Iterator[RandomAccessFile]:
        uri, (anchor, plain), version = (
            self.uris[shard],
            self._anchors[shard],
            self._versions[shard],
        )
        if version is None:
            raise NotFoundError(
                f"the shard {uri} is missing; copy it beside the others", filename=uri
            )
        if anchor != plain and not self._env.path_exists(anchor):  # It has left its spare name.
            anchor = plain
        try:
            with self._env.open_version(anchor, version) as file:
                yield file
            if self._env.capabilities(place_for_options(anchor)).local:
                # Only this shows a write in place.
                self._env.open_version(anchor, version).close()
        except AbortedError as error:
            raise AbortedError(
                f"cannot read {uri}: it was overwritten or deleted after the checkpoint was "
                "opened; load it again",
                filename=uri,
            ) from error
