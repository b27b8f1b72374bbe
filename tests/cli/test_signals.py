"""Work that was stopped never passes for work that was done."""

import subprocess
import sys

import pytest

import tfvfs as package
from tests.fakes import Plain, serving
from tests.requirements import ROOT
from tfvfs._system import stopping

PROGRAM = """
import signal, sys
import tfvfs
from tests.fakes import Plain
from tfvfs.cli import main

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

class Signalled(Plain):
    def open_write(self, path, condition):
        if sys.argv[1] == "dropped":
            Finalized()
            return super().open_write(path, condition)
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise RuntimeError("the clean-up failed")

tfvfs.default_env().register("lab", Signalled())
main(sys.argv[2:])
"""


@pytest.mark.parametrize("fate", ["dropped", "replaced"])
@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"]], ids=lambda words: words[0])
def test_a_signal_sets_the_status_whatever_becomes_of_its_exception(tmp_path, fate, command):
    (tmp_path / "a").write_bytes(b"content")
    words = [sys.executable, "-c", PROGRAM, fate, *command, str(tmp_path), "lab://copy"]
    result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 143 and "Traceback" not in result.stderr, result.stderr


def test_a_sync_that_is_stopped_at_its_last_file_raises(tmp_path):
    class Stopping(Plain):
        def open_write(self, path, condition):
            stop.request()
            return super().open_write(path, condition)

    (tmp_path / "a").write_bytes(b"content")
    stop, env = stopping.Stop(), serving(driver := Stopping())
    with stopping.under(stop), pytest.raises(package.CancelledError):
        env.sync(tmp_path, "lab://copy")
    assert not driver.files
