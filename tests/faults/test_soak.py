"""16 threads in 2 processes under random faults. ``--soak N`` makes it longer."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy import Fault


@pytest.mark.timeout(0)
def test_every_read_is_a_whole_version_and_resources_stay_bounded(new_store, pytestconfig):
    operations, seed = pytestconfig.getoption("soak"), pytestconfig.getoption("soak_seed")
    store, rng, faults = new_store("minio", proxied=True), random.Random(seed), []

    def choose(request):
        del store.proxy.requests[:-100]
        if rng.random() < 0.15:
            options = [{"status": 503}, {"status": 500, "code": "InternalError"}, {"delay": 0.05}]
            options += [{"cut_after": rng.choice([0, 100, 140_000])}, {"lose_reply": True}]
            faults.append(1)
            return Fault(**rng.choice(options))

    store.proxy.choose = choose
    worker = [
        sys.executable,
        Path(__file__).with_name("soak_worker.py"),
        store.root,
        store.endpoint,
    ]
    processes = [
        subprocess.Popen([*worker, f"{seed}/{number}", str(operations)], stdout=subprocess.PIPE)
        for number in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=200 + operations)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert len(faults) > operations
    for report in map(json.loads, outputs):
        print(report)
        assert all(report["outcomes"][action] for action in ("whole", "stream", "replace"))
        peaks = report["peaks"]
        assert peaks["cache"] <= 600_000 and peaks["memory"] < 400 << 20
        assert peaks["threads"] <= 1 + 8 + 32 and peaks["descriptors"] <= 80
