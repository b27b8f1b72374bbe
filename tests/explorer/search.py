"""Runs a scenario under one schedule, under all of them, or under a seeded sample."""

import contextlib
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
        world.now, world.random = 100.0, random.Random(1)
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

    def everything(self, depth=2, faults=True):
        """Every schedule of up to ``depth`` steps, the shortest first."""
        level = self.starts()
        for left in reversed(range(depth + 1)):
            worlds = (self.run(schedule) for schedule in level)
            level = [after for world in worlds for after in (world.deviations() if left else ())]
            level = [schedule for schedule in level if faults or not schedule.faults]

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


@contextlib.contextmanager
def exploring(scenario, store):
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as scratch, in_charge():
        logging.disable(logging.WARNING)
        try:
            yield Exploration(scenario, store, scratch)
        finally:
            logging.disable(logging.NOTSET)
