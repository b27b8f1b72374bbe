"""Tries each fault at each call, every order of up to two switches, and a seeded sample of
schedules that have both."""

import argparse
import fnmatch
import multiprocessing
import sys

from tests.explorer.scenarios import SCENARIOS
from tests.explorer.scheduler import Schedule
from tests.explorer.search import Broken, exploring
from tests.explorer.stores import STORES

parser = argparse.ArgumentParser("scripts/explore", description=__doc__)
parser.add_argument("patterns", nargs="*", default=["*"], help="of the scenarios' names")
parser.add_argument("-s", "--store", action="append", choices=STORES)
parser.add_argument("--only", action="append", choices=["steps", "orders", "sample"])
parser.add_argument("--sample", type=int, default=300, help="the size of each sample")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--replay", help="run this one schedule, and print its calls")
parser.add_argument("-q", "--quiet", action="store_true", help="print no calls of a failure")
parser.add_argument("-j", "--jobs", type=int, default=multiprocessing.cpu_count())
options = parser.parse_args()


def explore(job):
    name, store = job
    with exploring(SCENARIOS[name], store) as exploration:
        try:
            if options.replay:
                print("\n".join(exploration.run(Schedule.parse(options.replay)).trace))
            else:
                parts = options.only or ["steps", "orders", "sample"]
                if "steps" in parts:
                    exploration.each_step()
                if "orders" in parts:
                    exploration.each_order()
                if "sample" in parts:
                    exploration.sample(options.sample, options.seed)
        except Broken as broken:
            return job, exploration.count, str(broken)
        return job, exploration.count, ""


names = [name for name in SCENARIOS if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
jobs = [(name, store) for name in names for store in options.store or STORES]
if not jobs:
    sys.exit(f"no scenario matches; they are {', '.join(SCENARIOS)}")
total = failed = 0
with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
    for (name, store), count, broken in pool.imap_unordered(explore, jobs):
        total, failed = total + count, failed + bool(broken)
        print(
            f"{'FAILED' if broken else 'ok':6} {name} on {store}: {count:,} schedules", flush=True
        )
        if broken:
            print("\n".join(broken.splitlines()[-3 if options.quiet else 0 :]), flush=True)
print(f"{total:,} schedules; {len(jobs) - failed} passed, {failed} failed")
sys.exit(bool(failed))
