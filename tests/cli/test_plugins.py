import json
import os
import subprocess
import sys

import pytest

import tfvfs
from tests.requirements import ROOT

PLUGIN = str(ROOT / "examples/sqlite-plugin/tfvfs_sqlite.py")


def tfvfs_command(*arguments, **environ):
    command = [sys.executable, "-m", "tfvfs.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environ})


def test_plugins_lists_schemes_with_origins_and_capabilities():
    listing = json.loads(tfvfs_command("plugins", "--json", TFVFS_PLUGINS=f"{PLUGIN},gone").stdout)
    assert listing["schemes"]["s3"]["origin"] == "tfvfs"
    assert "object_store" in listing["schemes"]["s3"]["capabilities"]
    assert listing["schemes"]["sqlite"]["origin"] == f"file {PLUGIN}"
    assert "gs" in listing["fsspec"] and "gone" in listing["refused"][0]
    assert "exclusive_create" in tfvfs_command("--plugin", PLUGIN, "plugins").stdout


@pytest.mark.slow
@pytest.mark.parametrize("key", ["database", "sqlite.database"])
@pytest.mark.parametrize("first", [True, False])
def test_plugin_and_option_flags_work_before_or_after_the_command(tmp_path, key, first):
    env = tfvfs.Env(options={"sqlite": {"database": tmp_path / "files.db"}})
    env.load_plugin(PLUGIN)
    env.copy_file(ROOT / "examples/data/graph.pb", "sqlite://graph.pb")
    flags = ["-o", f"{key}={tmp_path}/files.db", "--plugin", PLUGIN]
    command = ["inspect", "sqlite://graph.pb"]
    assert "Softmax" in tfvfs_command(*(flags + command if first else command + flags)).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--plugin", PLUGIN, "-o", "databse=x"], "did you mean database"),
        (["--plugin", PLUGIN], "needs the option database"),
        (["--plugin", "absent.py"], "no plugin at absent.py"),
        (["-o", "novalue"], "KEY=VALUE"),
    ],
)
def test_a_wrong_flag_is_one_line(flags, words):
    result = tfvfs_command("inspect", "sqlite://f", *flags)
    assert result.returncode and words in result.stderr and result.stderr.count("\n") == 1
