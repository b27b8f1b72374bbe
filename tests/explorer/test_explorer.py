"""A seeded part of the explorer's schedules. ``scripts/explore`` runs them all."""

import random

import pytest

from tests.explorer.scenarios import SCENARIOS
from tests.explorer.scheduler import Schedule
from tests.explorer.search import Broken, exploring
from tests.explorer.stores import STORES
from tfvfs._system import layouts
from tfvfs.filesystems._contract.exclusion import Exclusion
from tfvfs.filesystems._folders import snapshot
from tfvfs.filesystems._folders.bidding import Bid

pytestmark = pytest.mark.usefixtures("batch")


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sample_of_schedules_keeps_the_promises(name):
    with exploring(SCENARIOS[name], random.Random(name).choice(list(STORES))) as exploration:
        exploration.sample(15, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.endswith("/alone")][::3])
def test_each_fault_at_each_call_of_a_lone_writer(name, store):
    with exploring(SCENARIOS[name], store) as exploration:
        exploration.each_step()


def test_a_schedule_replays_call_for_call():
    schedule = Schedule.parse("1 5:>0 19:kill")
    assert str(schedule) == "1 5:>0 19:kill"
    traces = []
    for _ in range(2):
        with exploring(SCENARIOS["publish-again/rivals"], "bucket") as exploration:
            traces.append(exploration.run(schedule).trace)
    assert traces[0] == traces[1] and any(line.endswith("KILL") for line in traces[0])


@pytest.mark.parametrize(
    ("name", "store", "owner", "attribute", "fault", "complaint"),
    [
        ("publish-again/alone", "bucket", snapshot, "pending", lambda *_: {}, "a mix"),
        ("move/rivals", "minio", Bid, "clear", lambda *_: True, "won|mix|lost"),
        ("create/rivals", "garage", Exclusion, "in_turn", lambda *a: a[2](), "the winners are"),
        ("sync-of-a-run/alone", "tree", layouts, "is_pointer", lambda name: False, "missing"),
    ],
)
def test_it_finds_a_safeguard_that_is_taken_out(
    monkeypatch, name, store, owner, attribute, fault, complaint
):
    with exploring(SCENARIOS[name], store) as exploration:
        monkeypatch.setattr(owner, attribute, fault)
        with pytest.raises(Broken, match=f"(?s)({complaint}).*--replay"):
            exploration.each_step()
