"""A Dask worker as a device."""

import concurrent.futures
import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfvfs.runtime._devices import remote_worker as worker
from tfvfs.runtime._devices.device import Device
from tfvfs.runtime._step import Operation, Step
from tfvfs.runtime._values import Array, Opaque, VariableState, frozen
from tfvfs.status import (
    CancelledError,
    InvalidArgumentError,
    StatusError,
    UnavailableError,
    UnknownError,
)

_SMALL = 16 << 10  # Such an array goes along with each op, which saves a round trip.
_POLL = 0.25
_SILENCE = 30.0  # Dask itself waits five minutes for a worker that has gone quiet.


@dataclass(frozen=True, eq=False)
class _Remote:
    """A value on the worker. Dask frees it there once ``future`` is dropped here."""

    reference: worker.Reference
    future: Any
    facts: tuple[Any, tuple[int, ...]]


def worker_devices(client: Any) -> list[Device]:
    """The client's workers now, in the order of their addresses."""
    if not callable(getattr(client, "nthreads", None)) or client.asynchronous:
        raise InvalidArgumentError("client must be a blocking distributed.Client")
    addresses = sorted(client.nthreads())
    return [WorkerDevice(client, address, task) for task, address in enumerate(addresses)]


class WorkerDevice(Device):
    """Each op is one task, pinned to the worker, and ``execute`` waits for its outcome."""

    def __init__(self, client: Any, address: str, task: int) -> None:
        super().__init__(f"/job:worker/task:{task}")
        self._client = client
        self._address = address
        self._lost = False

    def is_alive(self) -> bool:
        address, silence = self._address, _SILENCE

        def is_heard_from(dask_scheduler: Any) -> bool:  # Sent by value: it needs no tfvfs there.
            found = dask_scheduler.workers.get(address)
            return found is not None and bool(time.time() - found.last_seen < silence)

        try:
            self._lost = self._client.status != "running" or not self._client.run_on_scheduler(
                is_heard_from
            )
        except (OSError, RuntimeError, concurrent.futures.CancelledError):
            self._lost = True
        return not self._lost

    def execute(self, op: Operation, inputs: Sequence[Any], step: Step) -> Sequence[Any]:
        if (place := (self.name, self._address)) not in step.resources:
            step.resources.setdefault(place, self._hold({}, (None, ())))
        sent = [value.reference if isinstance(value, _Remote) else value for value in inputs]
        key, start = _new_key(), time.perf_counter()
        resources = step.resources[place].reference
        held = self._submit(
            functools.partial(worker.execute, key, op, sent, resources, step.files), key
        )
        try:
            report: worker.Report = self._result(self._submit(worker.report_of, None, held), step)
        except BaseException:
            if not self._lost:
                with contextlib.suppress(Exception):
                    self._client.run(worker.cancel, key, workers=[self._address])
            raise
        finally:
            step.time(op.name, op.name, start)
        for at, value in report.updates.items():
            inputs[at].write(value)
        if report.error is not None:
            raise report.error
        return [
            _Remote(worker.Reference(key, at), held, one) for at, one in enumerate(report.facts)
        ]

    def copy_in(self, value: Array | Opaque) -> Any:
        if isinstance(value, Opaque):
            # A variable goes along with the op, and its update comes back. A table would not.
            if value.dtype == "resource" and not isinstance(value, VariableState):
                raise InvalidArgumentError(f"this resource cannot move; create it on {self.name}")
            return value
        return value if value.nbytes <= _SMALL else self._hold(value, (value.dtype, value.shape))

    def fetch(self, value: Any) -> Array | Opaque:
        if not isinstance(value, _Remote):
            kept: Array | Opaque = value
            return kept
        if isinstance(value.facts[0], str) and value.facts[0] == "resource":
            raise InvalidArgumentError(f"the resource is on {self.name}; use it there")
        found = self._result(self._submit(functools.partial(worker.fetch, value.reference)))
        return found if isinstance(found, Opaque) else frozen(found)

    def describe(self, value: Any) -> tuple[Any, tuple[int, ...]]:
        return value.facts if isinstance(value, _Remote) else (value.dtype, value.shape)

    def _hold(self, value: Any, facts: tuple[Any, tuple[int, ...]]) -> _Remote:
        key = _new_key()
        held = self._submit(functools.partial(worker.hold, key, value), key)
        self._result(self._submit(worker.report_of, None, held))
        return _Remote(worker.Reference(key, 0), held, facts)

    def _submit(self, call: Callable[..., Any], key: str | None = None, *futures: Any) -> Any:
        """Data goes inside a partial, where Dask does not look for keys or nested tasks."""
        if (self._lost or self._client.status != "running") and not self.is_alive():
            raise self._gone()
        return self._client.submit(
            call,
            *futures,
            key=key or _new_key(),
            workers=[self._address],
            allow_other_workers=False,
        )

    def _result(self, future: Any, step: Step | None = None) -> Any:
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(_POLL):
            if step is not None:
                step.check_cancelled()
            if not self.is_alive():
                raise self._gone()
        try:
            return future.result(timeout=_SILENCE)
        except StatusError:
            raise
        except (Exception, concurrent.futures.CancelledError) as error:
            if not self.is_alive():
                raise self._gone() from error
            if isinstance(error, concurrent.futures.CancelledError):
                raise CancelledError(f"Dask cancelled a task on {self.name}") from error
            raise UnknownError(f"{self.name} failed: {type(error).__name__}: {error}") from error

    def _gone(self) -> UnavailableError:
        return UnavailableError(
            f"{self.name} ({self._address}) is gone, with its tensors; make a new Context for the "
            "workers that there are now"
        )


def _new_key() -> str:
    return f"tfvfs-{uuid.uuid4().hex}"
