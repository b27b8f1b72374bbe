"""Each rank writes a file under a new name. The coordinator's one commit then makes them count."""

import io
import pickle
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import torch
from crc32c import crc32c
from torch.distributed.checkpoint import FileSystemWriter
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from tfvfs._dcp.layout import FORMAT, METADATA, checksums, metadata_name
from tfvfs._system import Uri, anchored, given, layouts, liveness, redact, under
from tfvfs.filesystems import FileCopy, FileStatistics, Publication, Situation, WritableFile
from tfvfs.formats._internal import Steps
from tfvfs.plugins import Env
from tfvfs.status import AlreadyExistsError, InvalidArgumentError

Files = dict[str, Callable[[IO[bytes]], object] | FileCopy]


class Writer(FileSystemWriter):  # type: ignore[misc]
    """For a folder of its own. PyTorch's class supplies the staging for ``async_save``."""

    def __init__(self, folder: Uri, env: Env, **options: Any) -> None:
        super().__init__(".", **options)
        self.path, self._env = anchored(given(folder)), env
        self.rank: int | None = None
        self.use_collectives = True

    def reset(self, checkpoint_id: Uri | None = None) -> None:
        super().reset()
        self.path = anchored(given(checkpoint_id)) if checkpoint_id else self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Uri) -> bool:
        return True

    def prepare_local_plan(self, plan: Any) -> Any:
        if self._env.needs_directories(self.path):
            self._env.recursively_create_dir(self.path)
        if not (self.overwrite and self.use_collectives):
            uris = {under(self.path, name) for name in (METADATA, self._metadata_name())}
            if any(self._env.paths_exist(uris)):
                raise self._exists()
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans

    def _metadata_name(self) -> str:
        return metadata_name(None if self.use_collectives else self.rank)

    def _exists(self) -> AlreadyExistsError:
        cause = "overwrite is off" if self.use_collectives else "only collectives can replace one"
        return AlreadyExistsError(f"there is a checkpoint at {redact(self.path)}, and {cause}")

    def write_data(self, plan: Any, planner: Any) -> Future[list[Any]]:
        future: Future[list[Any]] = Future()
        future.set_result(self._write_file(plan.items, planner) if plan.items else [])
        return future

    def _write_file(self, items: list[Any], planner: Any) -> list[Any]:
        name, results = f"__{self.rank or 0}_0.{liveness.new_id()}.distcp", []
        with self._env.new_writable_file(uri := under(self.path, name)) as file:
            for item in items:
                with self._env.standing_in():  # DCP pickles a FileSet, with its Env.
                    data = planner.resolve_data(item)
                info = _write_item(file, name, data)
                results.append(WriteResult(item.index, info.length, info))
            length = file.tell()
        stat = FileStatistics(length, signature=file.signature)
        results[0].storage_data.version = stat if stat.signature else self._env.stat(uri)
        return results

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        metadata.storage_data = {one.index: one.storage_data for some in results for one in some}
        metadata.storage_meta, metadata.version = self.storage_meta(), "1.0.0"
        data = {
            info.relative_path: vars(info).pop("version")
            for info in (some[0].storage_data for some in results if some)
        }
        content = pickle.dumps(metadata)
        files: Files = {self._metadata_name(): lambda file: file.write(content)}
        for name, stat in data.items():
            files[name] = FileCopy(uri := under(self.path, name), uri, stat)
        self._publish(files, {name: stat.length for name, stat in data.items()}, content)

    def _publish(self, files: Files, lengths: dict[str, int], metadata: bytes) -> None:
        def check(situation: Situation) -> list[str]:
            names = situation.existing
            if self._metadata_name() in names and not (self.overwrite and self.use_collectives):
                raise self._exists()
            if layouts.STEP_MARKER in names:
                raise AlreadyExistsError(
                    f"{redact(self.path)} is a step of a Run; save it with run.storage_writer"
                )
            return [n for n in names if "/" not in n and n.endswith((".distcp", METADATA))]

        tree = "" if self.use_collectives else None
        self._env.publish(self.path, Publication(files=files, tree=tree, check=check))


class StepWriter(Writer):
    def __init__(self, steps: Steps, step: int) -> None:
        super().__init__(steps.folder(step), steps.env)
        self._steps, self._step = steps, step

    def reset(self, checkpoint_id: Uri | None = None) -> None:
        if checkpoint_id and checkpoint_id != self.path:
            raise InvalidArgumentError("a Run chooses the folder of a step; drop checkpoint_id")
        super().reset()

    def prepare_local_plan(self, plan: Any) -> Any:
        if not self.use_collectives:
            raise InvalidArgumentError(
                "without collectives no rank can tell that a step is whole; drop use_collectives"
            )
        return super().prepare_local_plan(plan)

    def _publish(self, files: Files, lengths: dict[str, int], metadata: bytes) -> None:
        lengths = lengths | {METADATA: len(metadata)}
        marker = self._steps.marker_text("dcp", lengths, {METADATA: crc32c(metadata)})
        files = files | {layouts.STEP_MARKER: lambda file: file.write(marker)}
        self._steps.publish(self._step, "dcp", files)


def _write_item(file: WritableFile, name: str, data: Any) -> Any:
    start, elements = file.tell(), None
    if not isinstance(data, io.BytesIO):
        tensor = data.detach().cpu()
        if is_dense(tensor):
            tensor = tensor.resolve_conj().resolve_neg().contiguous()
            if tensor.untyped_storage().nbytes() != tensor.nbytes:  # It is a view of more.
                tensor = tensor.clone()
            torch.save(tensor, elements := _Watching(file, tensor))
        else:
            torch.save(tensor, data := io.BytesIO())
    if elements is None:
        file.append(content := data.getbuffer())
        told: tuple[Any, ...] | None = FORMAT, None, len(content), checksums([content])
    else:
        told = elements.told
    info = _StorageInfo(name, start, file.tell() - start)
    info.tfvfs = told
    return info


def is_dense(tensor: Any) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return is_plain and not (tensor.is_quantized or tensor.is_nested) and tensor.numel() > 0


class _Watching:
    """A file for ``torch.save``, which sees where the tensor's own memory is written."""

    def __init__(self, file: WritableFile, tensor: Any) -> None:
        self._file, self._memory = file, (tensor.data_ptr(), tensor.nbytes)
        self.told: tuple[Any, ...] | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if (np.frombuffer(view, np.uint8).ctypes.data, view.nbytes) == self._memory:
            self.told = FORMAT, self._file.tell(), view.nbytes, checksums([view])
        self._file.append(view)
        return view.nbytes

    def flush(self) -> None:
        pass
