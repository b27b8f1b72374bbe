"""Running a graph in which several nodes may wait on queues, perhaps for each other.

In a fixed order, one could wait for ever for a node that comes after it. So a node that may wait
gets a thread, whenever something else could run meanwhile.
"""

import contextlib
import dataclasses
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfvfs.runtime._cancellation import CancellationManager
from tfvfs.runtime._step import Step


@dataclass(frozen=True)
class Group:
    """The instructions of one node or loop, and the numbers of the groups that come before it."""

    body: list[Any]
    after: frozenset[int]
    may_wait: bool


def run_groups(groups: Sequence[Group], run: Callable[[list[Any], Step], None], step: Step) -> None:
    """After a failure, the nodes that still wait are cancelled."""
    own, outer = CancellationManager(), step.cancellation
    step = dataclasses.replace(step, cancellation=own)
    ended = queue.SimpleQueue[tuple[int, BaseException | None]]()
    left, done, threads = dict(enumerate(groups)), set[int](), dict[int, threading.Thread]()

    def work(number: int) -> None:
        try:
            with np.errstate(all="ignore"):
                run(groups[number].body, step)
            ended.put((number, None))
        except BaseException as error:
            ended.put((number, error))

    with outer.on_cancel(own.cancel) if outer else contextlib.nullcontext():
        try:
            while left or threads:
                count = len(done)
                for number, group in list(left.items()):
                    if group.after <= done and not group.may_wait:
                        run(left.pop(number).body, step)
                        done.add(number)
                ready = [number for number, group in left.items() if group.after <= done]
                if len(ready) == 1 and not threads:
                    run(left.pop(ready[0]).body, step)
                    done.add(ready.pop())
                for number in ready:
                    del left[number]
                    threads[number] = threading.Thread(target=work, args=(number,), daemon=True)
                    threads[number].start()
                if len(done) == count:
                    number, error = ended.get()
                    del threads[number]
                    if error is not None:
                        raise error
                    done.add(number)
        finally:
            own.cancel()
            for thread in threads.values():
                thread.join()
