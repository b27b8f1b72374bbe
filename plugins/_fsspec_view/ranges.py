"""``cat_ranges``: slices of many files, each file in one version."""

from collections.abc import Sequence

from tfvfs._system import parallel_map, starting_again
from tfvfs.filesystems import RandomAccessFile
from tfvfs.filesystems._internal import Client
from tfvfs.status import AbortedError, StatusError

_BATCH = 256
_SMALL = 1 << 20  # Up to this, a read goes in a batch, and is sent again if it is late.


def read_slices(env: Client, wanted: Sequence[tuple[str, slice]]) -> list[bytes | StatusError]:
    files: dict[str, dict[int, slice]] = {}
    for number, (uri, part) in enumerate(wanted):
        files.setdefault(uri, {})[number] = part

    def read(uri: str, file: RandomAccessFile | StatusError) -> Sequence[bytes | StatusError]:
        parts = list(files[uri].values())
        try:
            if isinstance(file, StatusError):
                raise file
            try:
                return _read(file, parts)
            except AbortedError:
                return starting_again(lambda: _read(env.new_random_access_file(uri), parts), 2)
        except StatusError as error:
            return [error] * len(parts)

    found: dict[int, bytes | StatusError] = {}
    uris = list(files)
    for some in (uris[at : at + _BATCH] for at in range(0, len(uris), _BATCH)):
        opened = zip(some, env.open_many(some), strict=True)
        for uri, contents in zip(some, parallel_map(lambda one: read(*one), opened), strict=True):
            found |= zip(files[uri], contents, strict=True)
    return [found[number] for number in range(len(wanted))]


def _read(file: RandomAccessFile, parts: list[slice]) -> list[bytes]:
    with file:
        spans = [range(file.size)[part] for part in parts]
        if len(spans) == 1 and len(spans[0]) > _SMALL:
            return [file.read(spans[0].start, len(spans[0]))]
        buffers = [(span.start, bytearray(len(span))) for span in spans]
        file.read_ranges(buffers)
        return [bytes(buffer) for _, buffer in buffers]
