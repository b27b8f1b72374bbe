"""Where the records of one file start. It is kept on this machine for the next process.

An entry of the disk tier holds it, under a hash of the format's version, the store, the file and
its signature. Version 1 has the offset of each record, and of the end, as little-endian int64.
"""

import array
import contextlib
import hashlib
import itertools
import sys
import tempfile
from collections.abc import Iterator

from tfvfs._system import place_for_options, user_cache_folder
from tfvfs.cache._internal import DiskFolder
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._records.framing import OVERHEAD, Flaw, footer_for, header_for
from tfvfs.formats._records.source import Source
from tfvfs.plugins import Env, default_env
from tfvfs.status import Code, StatusError, builtin_code, error_class

ADVICE = "read_records with skip_damaged=True reads past it"
_VERSION = 1


class RecordIndex:
    """``unpacked`` is a temporary copy, if the file is compressed."""

    def __init__(self, env: Env, uri: str, stat: FileStatistics, limit: int) -> None:
        self.offsets = array.array("q", [0])
        self.unpacked: RandomAccessFile | None = None
        disk = DiskFolder.at(env.cache_config.disk_dir or user_cache_folder())
        name = _entry_name(env, uri, stat, limit)
        if name and (kept := disk.read(name, 8 * (stat.length // OVERHEAD + 1))):
            self.offsets = _little_endian(array.array("q", kept))
            return
        with contextlib.closing(Source(env, uri, limit, version=stat)) as source:
            source.start()
            if source.compression:
                self.unpacked = self._unpack(source)
                return
            for _ in self._indexing(source):
                pass
        if name:
            content = _little_endian(self.offsets[:]).tobytes()
            disk.write(name, content, env.cache_config.disk_max_bytes)

    def _indexing(self, source: Source) -> Iterator[list[bytes]]:
        for item in source.scan():
            if isinstance(item, Flaw):
                raise source.data_loss(item, ADVICE)
            lengths = (len(record) + OVERHEAD for record in item)
            self.offsets.extend(itertools.accumulate(lengths, initial=self.offsets.pop()))
            yield item

    def _unpack(self, source: Source) -> RandomAccessFile:
        try:
            with tempfile.NamedTemporaryFile(prefix="tfvfs-") as spool:
                for record in itertools.chain.from_iterable(self._indexing(source)):
                    spool.writelines((header_for(len(record)), record, footer_for(record)))
                spool.flush()
                return default_env().new_random_access_file(spool.name)  # It stays readable.
        except OSError as error:
            if isinstance(error, StatusError):
                raise
            kind = error_class(builtin_code(error) or Code.UNKNOWN)
            raise kind(f"unpack {source.uri}: {error}", filename=source.uri) from error


def _entry_name(env: Env, uri: str, stat: FileStatistics, limit: int) -> str | None:
    if stat.signature is None or (store := env.store_id(place_for_options(uri))) is None:
        return None
    key = "records", _VERSION, store, env.canonical_uri(uri), stat.signature, stat.length, limit
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:40]


def _little_endian(numbers: "array.array[int]") -> "array.array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
