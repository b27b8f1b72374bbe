import json

import pytest

from tfvfs import Env
from tfvfs.cli import main


@pytest.fixture
def tfvfs(capsys, monkeypatch):
    """Runs the command in this process with a new Env, and gives its status, stdout and stderr.

    With ``on=store`` it is a client of that store."""

    def run(*arguments, on=None):
        monkeypatch.setattr("tfvfs.cli._options.default_env", on.new_env if on else Env)
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def as_json(tfvfs):
    """The status and the object of a run with --json, parsed strictly."""

    def run(*arguments, on=None):
        status, out, _ = tfvfs(*arguments, "--json", on=on)
        return status, json.loads(out, parse_constant=pytest.fail)

    return run
