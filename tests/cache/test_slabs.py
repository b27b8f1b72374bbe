"""A block's memory is reused, but never while anything can still read it."""

import gc
import random
import subprocess
import sys

import pytest

from tfvfs.cache._slabs import SLOT, new_slot


def slot_of(value):
    slot = new_slot()
    slot[:] = bytes([value]) * SLOT
    return slot


def test_a_slice_of_a_view_keeps_its_bytes_whatever_comes_and_goes():
    rng, held = random.Random(0), []
    for step in range(2000):
        held.append((slot_of(step % 256).toreadonly()[100:104], step % 256))
        if len(held) > rng.randrange(100):
            view, value = held.pop(rng.randrange(len(held)))
            assert view == bytes([value]) * 4
    assert all(view == bytes([value]) * 4 for view, value in held)


def test_a_view_that_a_finalizer_revives_keeps_its_bytes():
    revived = []

    class Cycle:
        def __del__(self):
            revived.append(self.view)

    neighbours = [slot_of(0) for _ in range(40)]
    cycle = Cycle()
    cycle.itself, cycle.view = cycle, slot_of(1)
    del cycle
    gc.collect()
    neighbours += [slot_of(2) for _ in range(100)]
    assert revived[0] == b"\1" * SLOT


def test_giving_a_slot_back_runs_no_code_that_could_swallow_a_signal():
    slot, events = slot_of(1), []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    del slot
    sys.setprofile(None)
    assert "call" not in events


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_slots_are_reused_kept_from_a_forked_child_and_given_back():
    program = """
import os
from tfvfs.cache._slabs import SLOT, new_slot
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
def fill(count):
    slots = [new_slot() for _ in range(count)]
    for slot in slots:
        slot[:] = b"p" * SLOT
    return slots
start, kept = resident(), []
for _ in range(20):
    kept += fill(320)[::32]
print(resident() - start)
if not os.fork():
    kept[0][:] = b"c" * SLOT
    os._exit(0)
os.wait()
assert kept[0] == b"p" * SLOT
del kept
print(resident() - start)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    scattered, released = map(int, output.split())
    assert 25 <= scattered <= 75 and released <= 4


@pytest.mark.parametrize("count", [1, 2, 3])
def test_with_reference_counts_that_say_nothing_no_slot_is_reused(count):
    program = f"""
import logging, sys
from tfvfs.cache._slabs import new_slot
logging.basicConfig(level="INFO", stream=sys.stdout)
sys.getrefcount = lambda _: {count}
print({{type(new_slot().obj).__name__ for _ in range(3)}})
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.count("no huge pages") == 1 and "{'bytearray'}" in output
