"""``read_events``: TensorBoard logs."""

import collections
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from tfvfs._system import Uri, given
from tfvfs.formats._coding import Damage
from tfvfs.formats._paths import join
from tfvfs.formats._protos import event_pb2
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, Flaw
from tfvfs.formats._records.log_files import final_name, log_names
from tfvfs.formats._records.scan import Batches, Scan
from tfvfs.formats._records.source import Source
from tfvfs.formats._tensors import tensor_to_array
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, InvalidArgumentError, NotFoundError

_SCALAR_CLASS = 1


@dataclass(frozen=True)
class Event:
    """One record of a log. ``scalars`` holds those of both TensorFlow 1 and 2, by tag."""

    wall_time: float
    step: int
    scalars: dict[str, float]
    proto: event_pb2.Event = field(repr=False)


def read_events(
    uri: Uri,
    *,
    follow: bool = False,
    poll_seconds: float = 1.0,
    skip_damaged: bool = False,
    env: Env | None = None,
) -> Scan[Event]:
    """The events of a file, or of each ``*tfevents*`` file directly in a folder, in name order.

    With ``follow`` it never ends: it waits for more events, and for new files in the folder.
    Files that lie beside a log, such as checksums or half-made copies, are passed over.
    """
    env, uri = env or default_env(), given(uri)
    if not env.is_directory(uri):
        return Scan(_Events(env, lambda: [uri], follow, poll_seconds, skip_damaged))

    def files() -> list[str]:
        return [join(uri, name) for name in log_names(env, uri)]

    if follow:
        return Scan(_Events(env, files, True, poll_seconds, skip_damaged))
    if not (found := files()):
        inside = ", ".join(map(repr, env.get_children(uri)[:6])) or "nothing"
        raise NotFoundError(f"no event file in {uri}; pass one run's folder. It has {inside}")
    return Scan(_Events(env, lambda: found, False, poll_seconds, skip_damaged))


class _Events(Batches[Event]):
    def __init__(
        self,
        env: Env,
        files: Callable[[], list[str]],
        follow: bool,
        poll_seconds: float,
        skip_damaged: bool,
    ) -> None:
        super().__init__(skip_damaged)
        self._env, self._files = env, files
        self._follow, self._poll_seconds = follow, poll_seconds
        self._logs: dict[str, _Log] = {}
        self._listed: set[str] = set()
        self._due: collections.deque[str] = collections.deque()
        self._passes = 0

    def remaining(self) -> Iterator[list[Event]]:
        while self._due or self._follow or not self._passes:
            if not self._due:
                time.sleep(self._poll_seconds if self._passes else 0)
                self._due.extend(self._files())
                self._listed, self._passes = set(self._due), self._passes + 1
                continue
            uri = self._due[0]
            try:
                yield from self._new_events(uri)
            except (NotFoundError, AbortedError):
                if not self._follow or uri in self._files():  # Otherwise it has just been moved.
                    raise
            self._due.popleft()

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].source.close()

    def _new_events(self, uri: str) -> Iterator[list[Event]]:
        log = self._logs[uri] = self._logs.get(uri) or self._open(uri)
        for item in log.source.scan():
            if isinstance(item, Flaw):
                self._meet(log.source, item)
            else:
                yield from log.events(item)
        if not self._follow:
            self._logs.pop(uri).source.close()

    def _open(self, uri: str) -> "_Log":
        log = _Log(Source(self._env, uri, MAX_RECORD_BYTES, self._follow))
        # A download that has got its final name goes on where its temporary file stopped.
        for old in [old for old in self._logs if old.startswith(uri) and final_name(old) == uri]:
            if old not in self._listed:
                log.seen = max(log.seen, self._logs[old].count)
                self._logs.pop(old).source.close()
        return log


class _Log:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.count = 0
        self.seen = 0
        """How many of its first events were handed out under another name."""
        self._scalar_tags: set[str] = set()  # A writer may describe a tag only the first time.

    def events(self, records: list[bytes]) -> Iterator[list[Event]]:
        for record in records:
            event = self._event(record)
            self.count += 1
            if self.count > self.seen:
                yield [event]

    def _event(self, record: bytes) -> Event:
        try:
            event = event_pb2.Event.FromString(record)
            if not event.wall_time and not event.WhichOneof("what"):
                raise Damage("it has neither a time nor content")
            scalars = {v.tag: x for v in event.summary.value if (x := self._scalar(v)) is not None}
        except (DecodeError, Damage) as error:
            uri = self.source.uri
            raise InvalidArgumentError(
                f"a record of {uri} is not an event ({error}); read_records reads any record",
                filename=uri,
            ) from None
        return Event(event.wall_time, event.step, scalars, event)

    def _scalar(self, value: event_pb2.Summary.Value) -> float | None:
        if value.HasField("simple_value"):
            return value.simple_value
        described = value.metadata
        if described.plugin_data.plugin_name == "scalars" or described.data_class == _SCALAR_CLASS:
            self._scalar_tags.add(value.tag)
        if value.tag not in self._scalar_tags or not value.HasField("tensor"):
            return None
        if any(dimension.size != 1 for dimension in value.tensor.tensor_shape.dim):
            return None  # Before any memory is spent on the shape that it claims.
        array = tensor_to_array(value.tensor)
        return float(array.flat[0]) if array.dtype.kind not in "Oc" else None
