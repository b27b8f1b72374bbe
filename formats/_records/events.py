"""``read_events``: TensorBoard logs."""

import contextlib
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from tfvfs.formats._coding import Damage
from tfvfs.formats._paths import given, join
from tfvfs.formats._protos import event_pb2
from tfvfs.formats._records.framing import MAX_RECORD_BYTES, Flaw
from tfvfs.formats._records.reading import Scan, Tally
from tfvfs.formats._records.source import Source
from tfvfs.formats._tensors import tensor_to_array
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._uri import Uri
from tfvfs.status import InvalidArgumentError, NotFoundError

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
    """
    env, uri = env or default_env(), given(uri)
    is_folder = env.is_directory(uri)

    def files() -> list[str]:
        if not is_folder:
            return [uri]
        return [join(uri, name) for name in env.get_children(uri) if "tfevents" in name]

    if not follow and not files():
        inside = ", ".join(map(repr, env.get_children(uri)[:6])) or "nothing"
        raise NotFoundError(f"no event file in {uri}; pass one run's folder. It has {inside}")
    tally = Tally(skip_damaged)

    def batches() -> Generator[list[Event], None, None]:
        logs: dict[str, _Log] = {}
        with contextlib.ExitStack() as stack:
            while True:
                for name in files():
                    if name not in logs:
                        logs[name] = _Log(Source(env, name, MAX_RECORD_BYTES, follow))
                        stack.callback(logs[name].source.close)
                    yield from logs[name].new_events(tally)
                    if not follow:
                        logs[name].source.close()
                if not follow:
                    return
                time.sleep(poll_seconds)

    return Scan(batches(), tally)


class _Log:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._scalar_tags: set[str] = set()  # A writer may describe a tag only the first time.

    def new_events(self, tally: Tally) -> Iterator[list[Event]]:
        for item in self.source.scan():
            if isinstance(item, Flaw):
                tally.meet(self.source, item)
            else:
                yield from ([self._event(record)] for record in item)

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
        array = tensor_to_array(value.tensor)
        return float(array.flat[0]) if array.size == 1 and array.dtype.kind not in "Oc" else None
