"""Linux's batch policy, under which a thread that wakes waits for its turn.

It saves an eighth of the work where a client and a server wake each other all the time. It also
hides races between threads. So it is only for servers, and for long tests that look for no race or
leave that to the conformance suite, whose racing threads go back to the usual policy.
"""

import contextlib
import os
import sys


def _set_for_every_thread(policy):
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # It may have ended.
            os.sched_setscheduler(int(thread), policy, os.sched_param(0))


@contextlib.contextmanager
def batch_policy():
    """A process that is started in the block keeps the policy."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            stack.callback(_set_for_every_thread, os.sched_getscheduler(0))
            _set_for_every_thread(os.SCHED_BATCH)
        yield


@contextlib.contextmanager
def in_batch(server):
    """Starts a server under that policy."""
    with contextlib.ExitStack() as stack:
        with batch_policy():
            started = stack.enter_context(server)
        yield started
