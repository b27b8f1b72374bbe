"""``tfvfs-step.json``, which makes a folder a finished step.

Format 1 is ``{"format": 1, "crc32c": ..., "step": {...}}``. The checksum is that of ``step`` as
``json.dumps`` writes it by default. ``step`` has:

    kind        "state" from ``Run.save``, "dcp" from torch.distributed.checkpoint, or "files"
    files       the length of each other file, by its path in the folder
    checksums   for a state, the CRC32C of each tensor's bytes; for DCP, that of ``.metadata``
    state       for a state, its structure, as ``structure.py`` describes
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from tfvfs._system import layouts
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._coding import extend_crc
from tfvfs.status import DataLossError, InvalidArgumentError, UnimplementedError

FORMAT = 1
MARKER = layouts.STEP_MARKER
INDEX = "state.safetensors.index.json"
STEP_NAME = re.compile(r"step-(0|[1-9][0-9]*)")
DCP_DATA = re.compile(r"__\d+_\d+\.(?P<writer>[0-9a-f-]+)\.distcp")
"""Each save through DCP has names of its own, so it never writes over another."""

_SHARD = re.compile(r"state-\d{5,}-of-\d{5,}\.safetensors")
_LARGEST = 256 << 20


def is_a_leftover(name: str) -> bool:
    """Whether a save or a copy that was cut short may have left this file in a step's folder."""
    is_data = _SHARD.fullmatch(name) or DCP_DATA.fullmatch(name)
    return bool(is_data) or name == INDEX or layouts.is_ours(name)


@dataclass(frozen=True)
class Marker:
    kind: str
    files: dict[str, int]
    checksums: dict[str, int] = field(default_factory=dict)
    state: Any = None

    def text(self) -> bytes:
        step = json.dumps(vars(self)).encode()
        if len(step) > _LARGEST - 100:
            raise InvalidArgumentError(
                "the state has over 256 MiB of Python's own values; put long lists in arrays"
            )
        return b'{"format": %d, "crc32c": %d, "step": %b}\n' % (FORMAT, extend_crc(0, step), step)


def read_marker(uri: str, file: RandomAccessFile) -> Marker:
    try:
        if file.size > _LARGEST:
            raise ValueError("it is over 256 MiB")
        found = json.loads(file.read(0, file.size))
        if (version := found["format"]) == FORMAT:
            if extend_crc(0, json.dumps(found["step"]).encode()) != found["crc32c"]:
                raise ValueError("it does not match its checksum")
            return Marker(**found["step"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataLossError(f"{uri} is damaged: {error}; load another step", filename=uri) from None
    raise UnimplementedError(
        f"{uri} has the format {version!r}, and this tfvfs reads {FORMAT}; upgrade it", filename=uri
    )
