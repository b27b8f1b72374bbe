"""The small files of a tree's copy, fetched in batches just ahead of those who write them."""

from collections.abc import Iterable

from tfvfs._system import Task, stopping
from tfvfs.filesystems._contract.batches import SMALL_FILE, read_versions
from tfvfs.filesystems._contract.transfer import FileCopy, Route
from tfvfs.status import StatusError

_MOST_FILES, _MOST_BYTES = 256, 16 << 20

_Contents = dict[str, bytes | StatusError]


class Prefetch:
    """Threads may share it. They take the files in about the order of ``steps``."""

    def __init__(self, route: Route, steps: Iterable[tuple[FileCopy, ...]]) -> None:
        self._route, self._stop = route, stopping.Stop()
        batches: list[list[FileCopy]] = [[]]
        size = 0
        for file in (step[0] for step in steps if len(step) == 1 and self._suits(step[0])):
            size += (length := file.stat.length if file.stat else 0)
            if len(batches[-1]) == _MOST_FILES or size > _MOST_BYTES:
                batches.append([])
                size = length
            batches[-1].append(file)
        batches = [batch for batch in batches if len(batch) > 1]
        self._numbers = {file: at for at, batch in enumerate(batches) for file in batch}
        self._tasks = [self._task(batch) for batch in batches]
        self._started: set[int] = set()

    def _suits(self, file: FileCopy) -> bool:
        if not (file.stat and file.stat.signature and 0 < file.stat.length <= SMALL_FILE):
            return False
        origin = self._route(file.source)
        is_remote = not origin.backend.facts.capabilities.local
        return is_remote and origin.driver != self._route(file.target).driver

    def _task(self, batch: list[FileCopy]) -> Task[_Contents]:
        def fetch() -> _Contents:
            found = read_versions(self._route, [(f.source, f.stat) for f in batch if f.stat])
            return {file.target: one for file, one in zip(batch, found, strict=True)}

        return Task(fetch, self._stop)

    def take(self, file: FileCopy) -> bytes | None:
        """None for a file that is in no batch, or was taken before."""
        if (number := self._numbers.pop(file, None)) is None:
            return None
        contents = self._tasks[number].result()
        if number + 1 < len(self._tasks) and number + 1 not in self._started:
            self._started.add(number + 1)
            self._tasks[number + 1].start()
        if isinstance(found := contents.pop(file.target), StatusError):
            raise found
        return found

    def close(self) -> None:
        self._stop.request()
        for task in self._tasks:
            task.cancel()
