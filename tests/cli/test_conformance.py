"""``tfvfs conformance``."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.requirements import ROOT
from tfvfs.cli import main

PLUGIN = """
import pathlib
from tests import fakes

class Lab(fakes.Served):
    schemes = ("lab",)

    def __init__(self, folder: str):
        super().__init__(pathlib.Path(folder))
"""


@pytest.fixture
def conformance(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["conformance", *map(str, arguments)])
        return ended.value.code, *capsys.readouterr()

    return run


def test_a_pass_exits_with_0_and_prints_the_totals(conformance, tmp_path):
    status, out, err = conformance(tmp_path, "--only", "copy_file/replaces", "--only", "stat/files")
    assert (status, err) == (0, "")
    assert f"\nPASSED IN PART {tmp_path}: 2 passed, 0 failed, 0 skipped, " in out
    assert list(tmp_path.iterdir()) == []


def test_a_failure_exits_with_1_and_is_in_the_json_and_the_junit_file(conformance, tmp_path):
    (tmp_path / "file").touch()
    status, out, _ = conformance(tmp_path / "file", "--json", "--junit", tmp_path / "out.xml")
    report = json.loads(out)
    assert (status, report["passed"]) == (1, False)
    assert "FAILED_PRECONDITION" in report["results"][0]["seen"]
    assert ElementTree.parse(tmp_path / "out.xml").find("testsuite").get("failures") == "1"


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["--only", "fresh"], 1, "freshness/*"),
        (["--junit", "no/such/folder.xml"], 2, "--junit"),
        (["--expect-failure", "names/case"], 2, "names/case=why"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_runs(conformance, arguments, status, advice):
    seen, out, err = conformance("memory://unused", *arguments)
    assert (seen, out) == (status, "")
    assert advice in err


def test_a_read_only_plugin_passes_with_its_mirror_and_fails_without(tmp_path):
    (tmp_path / "lab.py").write_text(PLUGIN)
    (tmp_path / "served").mkdir()
    command = [sys.executable, "-m", "tfvfs.cli", "conformance", "lab://", "--only", "stat/*"]
    command += ["--plugin", tmp_path / "lab.py", "-o", f"lab.folder={tmp_path / 'served'}"]
    for mirror, status, words in [
        (["--mirror", tmp_path / "served"], 0, "PASSED IN PART lab://"),
        ([], 1, "a mirror"),
    ]:
        ended = subprocess.run([*command, *mirror], cwd=ROOT, capture_output=True, text=True)
        assert (ended.returncode, ended.stderr) == (status, "")
        assert words in ended.stdout


def test_the_list_needs_no_uri(conformance):
    status, out, _ = conformance("--list", "--only", "links/*", "--skip", "*tree")
    assert status == 0
    assert [line.split()[0] for line in out.splitlines()] == [
        "links/are_flagged",
        "links/deleted_themselves",
        "links/leading_nowhere",
        "links/renamed",
    ]
    assert json.loads(conformance("--list", "--json")[1])[0]["case"] == "path_exists/present"
    assert conformance()[0] == 2


def test_hooks_skips_and_expected_failures_reach_the_suite(conformance, tmp_path):
    (tmp_path / "hooks.py").write_text("def make_link(link, target):\n    raise OSError('no')\n")
    common = [
        "memory://x",
        "--only",
        "links/*",
        "--skip",
        "*tree",
        "--hooks",
        tmp_path / "hooks.py",
    ]
    assert conformance(*common)[0] == 1
    excuse = "links/*=links are a=b to it"
    status, out, _ = conformance(*common, "--only", "stat/files", "--expect-failure", excuse)
    assert status == 0 and "links are a=b to it" in out
    assert "1 passed, 0 failed, 0 skipped, 4 failed as expected, " in out


@pytest.mark.slow
def test_a_tree_is_exported_and_then_tested(conformance, tmp_path):
    assert conformance("--export", tmp_path / "tree")[0] == 0
    status, out, _ = conformance(tmp_path / "tree", "--exported", "--only", "read/*")
    assert status == 0 and "exported tree" not in out
