"""Opening a record file: telling its compression from its content, and undoing it."""

import itertools
import zlib
from collections.abc import Callable, Iterator

from tfvfs._system import redact
from tfvfs.filesystems import FileStatistics, RandomAccessFile
from tfvfs.formats._coding import Damage
from tfvfs.formats._file_types import GRAPH_KINDS, Kind, identify, wrong_kind
from tfvfs.formats._records.framing import HEADER, Flaw, Scanner, TooLarge, is_header
from tfvfs.plugins import Env
from tfvfs.status import DataLossError, InvalidArgumentError, ResourceExhaustedError

WINDOW_BITS = {"gzip": 31, "zlib": 15}

_INPUT_BYTES = 64 << 10
_MAYBE_DAMAGED = (Kind.UNKNOWN, Kind.RECORDS, Kind.EVENTS, Kind.EMPTY)
_WEAK_SIGNS = (*GRAPH_KINDS, Kind.ONNX, Kind.SAFETENSORS, Kind.PICKLE)


def compression_of(head: bytes) -> str | None:
    if is_header(head[: HEADER.size]):  # A length may well start with a magic number.
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    has_zlib_header = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if has_zlib_header and not head[1] & 0x20 and any(head[4:8]) else None


class _Inflater:
    """Reads like a file. All that precedes damage is handed out before the damage is raised."""

    def __init__(self, read: Callable[[int], bytes], compression: str, growing: bool) -> None:
        self._source = read
        self._compression = compression
        self._growing = growing
        self._stream = zlib.decompressobj(WINDOW_BITS[compression])
        self._input = b""
        self._step = _INPUT_BYTES

    def read(self, size: int) -> bytes:
        while True:
            self._input = self._input or self._source(_INPUT_BYTES)
            if self._stream.eof:
                if not self._input:
                    return b""
                self._stream = zlib.decompressobj(WINDOW_BITS[self._compression])  # Concatenated.
            given, before = self._input[: self._step], self._stream.copy()
            try:
                data = self._stream.decompress(given, size)
            except zlib.error as error:
                if len(given) <= 1:
                    raise Damage(f"the {self._compression} stream is damaged ({error})") from None
                self._stream, self._step = (
                    before,
                    len(given) // 2,
                )  # Try less, to find where the damage is.
                continue
            left = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            self._input = left + self._input[len(given) :]
            if data:
                return data
            if not given:
                if self._growing or self._stream.eof:
                    return b""
                raise Damage(f"the {self._compression} stream is cut short")


def damaged_record(
    uri: str, flaw: Flaw, advice: str, compression: str | None = None
) -> DataLossError:
    inside = f" (after undoing {compression})" if compression else ""
    error = DataLossError(
        f"the record at offset {flaw.offset}{inside} of {uri} is damaged: {flaw.cause}; {advice}",
        filename=uri,
    )
    vars(error)["offset"] = flaw.offset
    return error


class Source:
    """One record file, read from its start."""

    def __init__(
        self,
        env: Env,
        uri: str,
        limit: int,
        follow: bool = False,
        version: FileStatistics | None = None,
    ) -> None:
        self.uri = redact(uri)
        self.compression: str | None = None
        if version is None:
            self.file: RandomAccessFile = env.new_random_access_file(uri, follow=follow)
        else:
            self.file = env.open_version(uri, version)
        self._limit = limit
        self._follow = follow
        self._position = 0
        self._head = b""
        self._scanner: Scanner | None = None
        self._unreported: list[Flaw] = []

    def close(self) -> None:
        self.file.close()

    def start(self) -> Scanner | None:
        """None while a growing file is too short to tell what it is."""
        if self._scanner is None:
            head = self._head = self._head + self._read_file(HEADER.size - len(self._head))
            if self._follow and len(head) < HEADER.size:
                return None
            self.compression = compression_of(head)
            read, size = self._read, None
            if self.compression:
                read = _Inflater(read, self.compression, self._follow).read
            elif not self._follow and self.file.size >= len(head):  # A pipe has no size.
                size = self.file.size
            self._scanner = Scanner(read, size, self._limit)
        return self._scanner

    def scan(self) -> Iterator[list[bytes] | Flaw]:
        """Batches of good records, and flaws, up to the present end."""
        if (scanner := self.start()) is None:
            return
        try:
            for item in itertools.chain(self._unreported, scanner.scan(final=not self._follow)):
                if isinstance(item, Flaw) and not item.offset:
                    self._unreported = [item]  # The look at the file may fail, and be repeated.
                    self._refuse_another_kind()
                    self._unreported = []
                yield item
        except TooLarge as record:
            raise ResourceExhaustedError(
                f"the record at offset {record.offset} of {self.uri} has {record.length} bytes; "
                f"raise max_record_bytes above {self._limit} to read it",
                filename=self.uri,
            ) from None

    def data_loss(
        self, flaw: Flaw, advice: str = "skip_damaged=True reads past it"
    ) -> DataLossError:
        return damaged_record(self.uri, flaw, advice, self.compression)

    def _read(self, size: int) -> bytes:
        head, self._head = self._head, b""
        return head or self._read_file(size)

    def _read_file(self, size: int) -> bytes:
        data = self.file.read_up_to(self._position, size)
        self._position += len(data)
        return data

    def _refuse_another_kind(self) -> None:
        if not self.compression:
            kind = identify(self.file)
            # A short record's length could pass for one of these by chance.
            starts_like_a_length = self.file.size and self.file.read_up_to(0, 8).count(0) >= 3
            if kind not in _MAYBE_DAMAGED and not (kind in _WEAK_SIGNS and starts_like_a_length):
                raise wrong_kind(self.uri, kind, "a TFRecord file")
            return
        try:
            packed = self.file.read_up_to(0, 1024)
            start = zlib.decompressobj(WINDOW_BITS[self.compression]).decompress(packed, 8)
        except zlib.error:
            return
        if len(start) == 8 and not start.count(0):
            raise InvalidArgumentError(
                f"cannot read {self.uri} as a TFRecord file: "
                f"it is {self.compression} of other data",
                filename=self.uri,
            )
