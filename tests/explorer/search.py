"""Runs a scenario under one schedule, under all of them, or under a seeded sample."""

import contextlib
import itertools
import logging
import os
import random
import shutil
import tempfile
import traceback

import tfvfs
from tests.explorer.scheduler import Killed, Schedule, World, in_charge
from tests.explorer.stores import STORES


class Broken(AssertionError):
    """A promise does not hold. The message says how to replay it."""


class Exploration:
    """One scenario on one kind of store. Each actor has an Env and a cache folder of its own."""

    def __init__(self, scenario, store, scratch):
        self.scenario, self.store, self.scratch, self.count = scenario, store, scratch, 0
        self.drivers = [STORES[store]() for _ in range(len(scenario.actors) + 1)]
        self.envs = []
        for number, driver in enumerate(self.drivers):
            self.envs.append(env := tfvfs.Env(tfvfs.CacheConfig(0, disk_dir=f"{scratch}/{number}")))
            env.register("lab", driver)
        self.passed = set()
        World(Schedule())
        self.given = self.serve({})
        self.envs[-1].recursively_create_dir("lab://b")
        scenario.given(self.envs[-1])

    def serve(self, files):
        for driver in self.drivers:
            driver.serve(files)
        for name in os.listdir(self.scratch):
            shutil.rmtree(f"{self.scratch}/{name}", ignore_errors=True)
        return files

    def run(self, schedule):
        self.count += 1
        files, world = self.serve(dict(self.given)), World(schedule)
        world.now = 100.0
        pairs = zip(self.scenario.actors, self.envs, strict=False)
        world.run([lambda act=act, env=env: act(env) for act, env in pairs])
        try:
            for actor in world.actors:
                if not isinstance(actor.error, tfvfs.StatusError | Killed | None):
                    raise actor.error
            outcome = (
                frozenset((path, file and file.data) for path, file in files.items()),
                *((a.returned, a.killed, type(a.error), repr(a.result)) for a in world.actors),
                bool(schedule.faults),
            )
            if outcome not in self.passed:
                self.scenario.check(self.envs[-1], world, files)
                self.passed.add(outcome)
        except Exception as error:
            replay = f"scripts/explore {self.scenario.name} -s {self.store} --replay '{schedule}'"
            lines = [*world.trace, *traceback.format_exception(error)[-3:], replay]
            raise Broken("\n".join(lines)) from None
        return world

    def starts(self):
        return [Schedule(first) for first in range(len(self.scenario.actors))]

    def each_step(self):
        """Every schedule of one switch or one fault."""
        for start in self.starts():
            for schedule in self.run(start).deviations():
                self.run(schedule)

    def each_order(self):
        """Every schedule of two switches, but for those that only swap independent calls."""
        for start in self.starts():
            for first in (one for one in self.run(start).deviations() if not one.faults):
                world, passed_over = self.run(first), {}
                for second in (one for one in world.deviations() if not one.faults):
                    at, what = second.steps[-1]
                    others = passed_over.pop((at, what), None)
                    if others is None:
                        others = _calls_during_the_switch(self.run(second), at)
                    # If this call commutes with all of those, to switch after it is the same.
                    call, following = world.calls.get(at), world.calls.get(at + 1)
                    goes_on = call and following and call[0] == following[0]
                    if goes_on and at + 0.5 not in world.calls and _commutes(call, others):
                        passed_over[at + 1, what] = others

    def sample(self, count, seed):
        """About ``count`` schedules of up to two switches and one fault."""
        rng, end = random.Random(seed), self.count + count
        firsts = [after for start in self.starts() for after in self.run(start).deviations()]
        rng.shuffle(firsts)
        while self.count < end and firsts:
            following = [firsts.pop()]
            if len(self.scenario.actors) > 1:
                firsts.insert(0, following[0])
            while following:
                following = self.run(rng.choice(following)).deviations()


def _calls_during_the_switch(world, at):
    later = [call for number, call in sorted(world.calls.items()) if number > at]
    other = int(world.plan[at][1:])
    return list(itertools.takewhile(lambda call: call[0] == other, later))


def _commutes(call, others):
    """A path stands for all that start with it, so this errs on the side of trying both."""
    return not any(
        (call[1] or changes) and (ours.startswith(theirs) or theirs.startswith(ours))
        for _, changes, paths in others
        for theirs in paths
        for ours in call[2]
    )


@contextlib.contextmanager
def exploring(scenario, store):
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as scratch, in_charge():
        logging.disable(logging.WARNING)
        try:
            yield Exploration(scenario, store, scratch)
        finally:
            logging.disable(logging.NOTSET)
