"""The command's part in a training job: sync, standard input, safetensors and runs."""

import io
import os
import sys
import threading

import numpy as np
import pytest

from tests.api.test_file_set import fill
from tests.formats.test_safetensors import ARRAYS, assert_same, shard
from tfvfs import RecordWriter, load_checkpoint, save_checkpoint
from tfvfs.formats._protos.event_pb2 import Event


@pytest.fixture
def local(new_store):
    return new_store("local")


def test_sync_lists_a_dry_run_and_counts_a_real_one(tfvfs, as_json, s3, local):
    fill(local, {"a": b"1", "b.tmp": b"2"})
    s3.put("old", b"")
    command = ("sync", local.root, f"tfvfs://{s3.root}", "--delete", "--exclude", "*.tmp")
    assert tfvfs(*command, "--dry-run", on=s3)[1].splitlines()[:2] == ["copy a", "delete old"]
    assert s3.keys() == ["old"]
    assert tfvfs(*command, on=s3) == (0, "1 copied, 1 deleted, 0 unchanged\n", "")
    assert as_json(*command, on=s3) == (0, {"copied": [], "deleted": [], "unchanged": ["a"]})
    status, _, err = tfvfs("sync", local.uri("a"), s3.root, on=s3)
    assert status == 1 and "is a file" in err


def test_cp_reads_standard_input(tfvfs, s3, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xff\r\n" * 500_000)))
    assert tfvfs("cp", "-", s3.root, on=s3)[0] == 1
    assert tfvfs("cp", "-", s3.uri("f"), on=s3)[0] == 0 and s3.get("f") == b"\xff\r\n" * 500_000


def test_the_commands_take_safetensors(tfvfs, as_json, local):
    names = list(ARRAYS)
    shard(local, "m", {n: ARRAYS[n] for n in names[:5]}, {n: ARRAYS[n] for n in names[5:]})
    model, bundle = local.uri("m"), save_checkpoint(local.uri("tf/ckpt"), ARRAYS)
    assert "2 shards, safetensors (no checksums)" in tfvfs("inspect", model)[1]
    assert as_json("inspect", model, "--tensor", "int8")[1]["max"] == 11
    status, out, _ = tfvfs("verify", model)
    assert status == 0 and out.count("has no checksum") == 2 and "OK" not in out
    assert tfvfs("diff", model, bundle) == (0, "", "")
    for name, load in (("x.npz", np.load), ("x.safetensors", load_checkpoint)):
        assert tfvfs("export", model, local.uri(name))[0] == 0
        assert_same(load(local.uri(name)), ARRAYS)
    with open(local.uri("m/model-00002-of-00002.safetensors"), "ab") as file:
        file.write(b"x")
    status, out, _ = tfvfs("verify", model)
    assert status == 1 and "DAMAGED, 1 fault" in out


def test_inspect_compares_runs_on_one_scale(tfvfs, local):
    for run, values in {"fast": [7, 3, 1, 0], "slow": [7, 6, 5, float("nan")]}.items():
        local.env.create_dir(local.uri(run))
        with RecordWriter(local.uri(f"{run}/events.out.tfevents.1.host")) as log:
            for step, value in enumerate(values):
                summary = {"value": [{"tag": "loss", "simple_value": value}]}
                log.write(Event(step=step, summary=summary).SerializeToString())
    assert tfvfs("inspect", local.root)[1].partition("loss by run:\n")[2].splitlines() == [
        "  fast  steps 0 to 3  min 0  max 7  last 0    █▄▂▁",
        "  slow  steps 0 to 3  min 5  max 7  last nan  █▇▆!",
    ]


def test_cp_waits_for_a_pipe_that_does_not_block(tfvfs, tmp_path, monkeypatch):
    out, into = os.pipe()
    os.set_blocking(out, False)
    os.write(into, b"first ")
    threading.Timer(0.2, lambda: (os.write(into, b"second"), os.close(into))).start()
    with open(out) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert tfvfs("cp", "-", tmp_path / "f")[0] == 0
    assert (tmp_path / "f").read_bytes() == b"first second"
