"""Reads one whole save, and of that only the bytes that this rank's plan needs."""

import contextlib
import dataclasses
import hashlib
import pickle
from collections.abc import Iterator
from typing import Any

from crc32c import crc32c
from torch.distributed.checkpoint import FileSystemReader
from torch.distributed.checkpoint.metadata import StorageMeta
from torch.futures import Future

from tfvfs._dcp.items import Item
from tfvfs._dcp.layout import METADATA, metadata_name
from tfvfs._system import Uri, anchored, given, layouts, parallel_map, redact, starting_again, under
from tfvfs.cache import CacheConfig
from tfvfs.filesystems import Entry, PendingEntry, RandomAccessFile
from tfvfs.formats._internal import Steps
from tfvfs.plugins import Env
from tfvfs.status import AbortedError, DataLossError, InvalidArgumentError, NotFoundError

_BUFFERED_BYTES = 256 << 20  # For what cannot go straight into its tensor.
_GAP = 64 << 10  # Cheaper to fetch and drop than another request.
_FILES_AT_ONCE = 8


class Reader(FileSystemReader):  # type: ignore[misc]
    """With ``steps``, the folder is one of those."""

    def __init__(self, folder: Uri, env: Env, steps: Steps | None = None) -> None:
        super().__init__(".")
        self.path, self._env, self._steps = anchored(given(folder)), env, steps
        self._entries: dict[str, Entry] = {}
        self._identity = ""

    def reset(self, checkpoint_id: Uri | None = None) -> None:
        if checkpoint_id and self._steps and checkpoint_id != self.path:
            raise InvalidArgumentError("a Run chooses the folder of a step; drop checkpoint_id")
        super().reset()
        self.path = anchored(given(checkpoint_id)) if checkpoint_id else self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Uri) -> bool:
        return True

    def read_metadata(self, *arguments: Any, **kwargs: Any) -> Any:
        name = metadata_name(kwargs.get("rank"))
        content = starting_again(lambda: self._pin(name), 8)
        self._identity = hashlib.sha256(content).hexdigest() if name == METADATA else "a rank's own"
        metadata = pickle.loads(content)  # That is DCP's format.
        metadata.storage_meta = getattr(metadata, "storage_meta", None) or StorageMeta()
        metadata.storage_meta.load_id = self.load_id
        return metadata

    def _pin(self, name: str) -> bytes:
        """One listing fixes the version of every file."""
        self._entries = {}
        with contextlib.suppress(PermissionError):  # A role may read what it may not list.
            self._entries = {e.name: e for e in self._env.scan_published(self.path, max_depth=1)}
            if name not in self._entries:
                raise NotFoundError(f"{redact(self.path)} has no finished save: {name} is missing")
        with self._open(self._env, name) as file:
            content = file.read(0, file.size)
        if self._steps is not None:
            with self._open(self._env, layouts.STEP_MARKER) as file:
                expected = self._steps.read_marker(self.path, file).checksums.get(METADATA)
            if crc32c(content) != expected:
                raise DataLossError(f"{redact(self.path)}/{name} does not match its checksum")
        return content

    def _open(self, env: Env, name: str) -> RandomAccessFile:
        uri = under(self.path, name)
        if (entry := self._entries.get(name)) is None or entry.stat is None:
            return env.new_random_access_file(uri)
        return env.open_version(entry.uri if isinstance(entry, PendingEntry) else uri, entry.stat)

    def set_up_storage_reader(
        self, metadata: Any, is_coordinator: bool, *arguments: Any, **kwargs: Any
    ) -> None:
        self.storage_data, self._tensors = metadata.storage_data, metadata.state_dict_metadata

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=self._identity)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise AbortedError(
                f"the ranks have found different saves at {redact(self.path)}; load it again"
            )
        return plans

    def read_data(self, plan: Any, planner: Any) -> Future[None]:
        # It is read once, so its blocks need no keeping.
        client = self._env.new_client(CacheConfig(0), stats=True)
        for batch in self._batches(plan.items, planner):
            files: dict[str, list[Item]] = {}
            for item in batch:
                files.setdefault(item.info.relative_path, []).append(item)
            list(parallel_map(lambda one: self._fetch(client, *one), files.items(), _FILES_AT_ONCE))
            with self._env.standing_in():
                for item in batch:
                    item.deliver(planner, self.transforms)
        future: Future[None] = Future()
        future.set_result(None)
        return future

    def _batches(self, requests: list[Any], planner: Any) -> Iterator[list[Item]]:
        def place(request: Any) -> tuple[str, int]:
            info = self.storage_data[request.storage_index]
            return info.relative_path, info.offset

        batch, size, taken = [], 0, set[int]()
        for request in sorted(requests, key=place):
            index = request.storage_index
            item = Item(request, self.storage_data[index], self._tensors.get(index.fqn))
            size += item.allocate(planner, taken)
            batch.append(item)
            if size >= _BUFFERED_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _fetch(self, client: Env, name: str, items: list[Item]) -> None:
        ranges: list[tuple[int, memoryview]] = []
        end = 0
        for offset, view in sorted((one for i in items for one in i.ranges()), key=lambda r: r[0]):
            if 0 < offset - end <= _GAP:  # Ranges that touch are fetched together.
                ranges.append((end, memoryview(bytearray(offset - end))))
            ranges.append((offset, view))
            end = max(end, offset + len(view))
        uri = redact(under(self.path, name))
        with self._open(client, name) as file:
            if end > file.size:
                raise DataLossError(f"{uri} is cut short", filename=uri)
            file.read_ranges(ranges)
        for item, is_intact in zip(items, parallel_map(Item.is_intact, items, 4), strict=True):
            if not is_intact:
                fqn = item.request.storage_index.fqn
                raise DataLossError(f"{fqn!r} in {uri} does not match its checksum", filename=uri)
