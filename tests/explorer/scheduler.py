"""Runs actors one at a time, and decides at each storage call what happens next.

A schedule is the actor that starts, and a few deviations from letting each actor run to its end:
``0 7:>1 12:kill`` starts actor 0, switches to actor 1 at the seventh call, and kills whoever makes
the twelfth. Time and randomness are the scheduler's, so a schedule always replays in the same way.
"""

import contextlib
import dataclasses
import os
import random
import threading
import time
from unittest import mock

import tfvfs
from tfvfs._system import liveness, tasks
from tfvfs.filesystems._layers.backoff import RetryPolicy

STALL_SECONDS = 15
MOST_CALLS = 20_000

# What may happen to any call, and to one that changes the store.
FAULTS = ("fail",)
FAULTS_OF_A_CHANGE = (
    "kill",  # The actor makes no further call.
    "fail",  # The call does nothing, and is not tried again.
    "lose",  # It is carried out, its reply is lost, and it is tried again.
    "drop",  # It is carried out, its reply is lost, and it is not tried again.
    "stall",  # It lands late, while the others go on.
)


class Killed(BaseException):
    pass


@dataclasses.dataclass(frozen=True)
class Schedule:
    first: int = 0
    steps: tuple = ()

    def __str__(self):
        return " ".join([str(self.first), *(f"{at}:{what}" for at, what in self.steps)])

    @classmethod
    def parse(cls, text):
        first, *steps = text.split()
        pairs = (step.split(":") for step in steps)
        return cls(int(first), tuple((int(at), what) for at, what in pairs))

    def then(self, at, what):
        return Schedule(self.first, (*self.steps, (at, what)))

    @property
    def faults(self):
        return [what for _, what in self.steps if what[0] != ">"]


class Actor:
    def __init__(self, number, call):
        self.number, self.call = number, call
        self.baton = threading.Semaphore(0)
        self.wakes_at, self.random = 0, random.Random(number)
        self.done = self.killed = False
        self.result = self.error = None

    @property
    def returned(self):
        return self.done and self.error is None and not self.killed


class World:
    """One run of a schedule. Outside ``run``, calls go straight to the store."""

    current = None

    def __init__(self, schedule):
        self.schedule, self.plan = schedule, dict(schedule.steps)
        self.now = 0.0
        self._random = random.Random("outside")
        self.actors, self.running = [], None
        self.choices = []
        """For each call, what else could have happened there."""
        self.calls = {}
        """By that number: who made the call, whether it changes the store, and its paths."""
        self.trace = []
        self._ended = threading.Semaphore(0)
        World.current = self

    def run(self, calls):
        self.actors = [Actor(number, call) for number, call in enumerate(calls)]
        threads = [threading.Thread(target=self._act, args=[a], daemon=True) for a in self.actors]
        for thread in threads:
            thread.start()
        self._resume(self.actors[self.schedule.first])
        assert self._ended.acquire(timeout=120), "an actor hangs outside the scheduler"
        for thread in threads:
            thread.join()
        self.running = None

    def _act(self, actor):
        actor.baton.acquire()
        try:
            actor.result = actor.call()
        except BaseException as error:
            actor.error = error
        actor.done = True
        self.trace.append(f"     {actor.number} ends: {actor.error or actor.result!r}")
        if all(one.done for one in self.actors):
            self._ended.release()
        else:
            self._resume(self._next())

    def _next(self):
        waiting = [actor for actor in self.actors if not actor.done]
        return min(waiting, key=lambda actor: max(actor.wakes_at, self.now))

    def _resume(self, actor):
        self.running, self.now = actor, max(self.now, actor.wakes_at)
        actor.baton.release()

    def _hand_over(self, other):
        me = self.running
        self._resume(other)
        me.baton.acquire()

    @property
    def random(self):
        return self.running.random if self.running else self._random

    def machine(self):
        """Each actor has its own, so that only its silence shows that it has died."""
        return f"{self.running.number if self.running else 9:08x}"

    def sleep(self, seconds):
        if self.running is None:
            self.now += seconds
        elif not self.running.killed:
            self.calls[len(self.choices) - 0.5] = self.running.number, True, [""]
            self.running.wakes_at = self.now + seconds
            self._hand_over(self._next())

    def call(self, name, paths, changes, do):
        """A store makes each of its calls through this."""
        self.now, label = self.now + 0.001, " ".join([name, *paths])
        if (me := self.running) is None:
            self.trace.append(f"     afterwards: {label}")
            return do()
        if me.killed:
            raise Killed
        assert len(self.choices) < MOST_CALLS, "the actors never finish"
        others = [a for a in self.actors if not (a is me or a.done or a.wakes_at > self.now + 1)]
        faults = FAULTS_OF_A_CHANGE if changes else FAULTS
        if len(self.actors) == 1:
            faults = [fault for fault in faults if fault != "stall"]
        what = self._decide([*faults, *(f">{actor.number}" for actor in others)])
        if what[:1] == ">":
            self._hand_over(self.actors[int(what[1:])])
            what = self._decide(faults)
        if what == "stall":
            self.sleep(STALL_SECONDS)
        self.calls[len(self.choices) - 1] = me.number, changes, paths
        self.trace.append(f"{len(self.choices) - 1:4} {me.number} {label} {what.upper()}")
        if what == "kill":
            me.killed = True
            raise Killed
        if what in ("lose", "drop"):
            with contextlib.suppress(tfvfs.StatusError, OSError):
                do()
        if what in ("fail", "lose", "drop"):
            error = tfvfs.UnavailableError("the connection broke")
            error.tries = int(what != "lose")
            raise error
        return do()

    def _decide(self, choices):
        self.choices.append(choices)
        return self.plan.get(len(self.choices) - 1, "")

    def deviations(self):
        """The schedules that differ from this one by one later step."""
        start = self.schedule.steps[-1][0] + 1 if self.schedule.steps else 0
        switches = len(self.schedule.steps) - len(self.schedule.faults)
        return [
            self.schedule.then(at, what)
            for at in range(start, len(self.choices))
            for what in self.choices[at]
            if (switches < 2 if what[0] == ">" else not self.schedule.faults)
        ]


@contextlib.contextmanager
def in_charge():
    """Gives the current World the clock and the random numbers, and starts no other threads."""
    home, real = threading.get_ident(), {}

    def ours():
        thread = threading.current_thread()
        return thread.ident == home or thread.name.endswith("(_act)")

    def either(owner, name, fake):
        real[name] = getattr(owner, name)
        call = real[name]
        return mock.patch.object(owner, name, lambda *a: (fake if ours() else call)(*a))

    def policy(self, *arguments, **options):
        make_policy(self, *arguments, **options)
        object.__setattr__(self, "clock", lambda: time.monotonic())
        object.__setattr__(self, "sleep", lambda seconds: time.sleep(seconds))

    make_policy, epoch = RetryPolicy.__init__, 2_000_000_000
    World(Schedule())
    with contextlib.ExitStack() as stack:
        for patch in (
            either(time, "sleep", lambda seconds: World.current.sleep(seconds)),
            either(time, "monotonic", lambda: World.current.now),
            either(time, "time", lambda: epoch + World.current.now),
            either(time, "time_ns", lambda: int((epoch + World.current.now) * 1e9)),
            either(os, "urandom", lambda count: World.current.random.randbytes(count)),
            either(random, "_urandom", lambda count: World.current.random.randbytes(count)),
            mock.patch.object(RetryPolicy, "__init__", policy),
            mock.patch.object(liveness, "Heartbeat", lambda *_: contextlib.nullcontext()),
            mock.patch.object(liveness, "machine", lambda: World.current.machine()),
            mock.patch.object(liveness, "_started", lambda pid: "0"),
            mock.patch.object(tasks._task_pool, "submit", lambda task: None),
        ):
            stack.enter_context(patch)
        yield
