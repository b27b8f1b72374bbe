"""What a report says of itself, and of the store."""

import datetime
import hashlib
import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tfvfs
from tests.fakes import Cloud, Plain, Versioned, serving
from tests.requirements import ROOT
from tfvfs import conformance

FORKS = ["processes/*", "capabilities/local"]


def test_each_form_has_the_versions_the_date_and_the_seed(tmp_path):
    source = "from tests.fakes import Plain\nclass Lab(Plain): schemes = ('lab',)\n"
    for name, more, version in [
        ("bare", "", hashlib.sha256(source.encode()).hexdigest()),
        ("numbered", "__version__ = '4.5'", "numbered 4.5"),
    ]:
        (tmp_path / f"{name}.py").write_text(source + more)
        with tfvfs.Env() as env:
            env.load_plugin(tmp_path / f"{name}.py")
            report = conformance.run("lab://x", env=env, only="stat/files", seed=987654)
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(report.date)
        assert datetime.timedelta(0) <= age < datetime.timedelta(minutes=5)
        for text in (str(report), report.to_json(), report.to_junit()):
            for fact in (tfvfs.__version__, version, report.date, "987654", "Several writers"):
                assert fact in text


def test_a_partial_run_never_reads_as_a_whole_one():
    report = conformance.run("lab://x", env=serving(Cloud), only="races/if_absent")
    others = {case["case"] for case in conformance.list_cases()} - {"races/if_absent"}
    assert report.passed and not report.whole and "PASSED IN PART lab://x" in str(report)
    assert report.proven == [] and not any(v.startswith("safe") for v in report.safety.values())
    assert others <= set(str(report).split())
    assert json.loads(report.to_json())["left_out"].keys() == others
    suite = ElementTree.fromstring(report.to_junit()).find("testsuite")
    assert len(suite.findall("testcase/skipped")) == len(others) and "partial" in suite.get("name")


def test_what_an_early_end_leaves_is_named():
    class Broken(Plain):
        def read(self, *arguments):
            raise RuntimeError("no")

    report = conformance.run("lab://x", env=serving(Broken), only="read/*", fail_fast=True)
    assert dict(report.left_out)["read/ranges"] == "the run ended before them"
    assert report.safety["Forked workers"].startswith("not proven")


@pytest.mark.slow
def test_a_promise_is_proven_only_by_all_its_cases_and_an_excuse_proves_nothing():
    class Forgetful(Versioned):
        def after_fork(self):
            super().after_fork()
            self.files = {}

    sound = conformance.run("lab://x", env=serving(Versioned), only=FORKS)
    assert "survives_fork" in sound.proven and sound.safety["Forked workers"] == "safe"
    assert sound.not_proven["local"] == "not declared" and sound.not_proven["copy"] == "not offered"
    cut = conformance.run("lab://x", env=serving(Versioned), only=FORKS, skip="*/fork")
    assert "survives_fork" not in cut.proven and not cut.whole
    excuses = dict.fromkeys(["processes/fork", "processes/no_connection"], "we know")
    excused = conformance.run("lab://x", env=serving(Forgetful), only=FORKS, expect_failure=excuses)
    assert "processes/fork" in excused.not_proven["survives_fork"]
    assert excused.safety["Forked workers"].startswith("NOT SAFE")


def test_a_driver_that_cannot_fork_skips_those_cases():
    class Threaded(Versioned):
        capabilities = tfvfs.Capabilities(survives_fork=False)

    report = conformance.run("lab://x", env=serving(Threaded), only="processes/*")
    assert report.passed and {result.lacks for result in report.skipped} == {"survives_fork"}
    assert report.safety["Forked workers"].startswith("not promised")


STALLING = """
import sys, threading
from tests.fakes import Plain

class Lab(Plain):
    schemes = ("lab",)

    def read(self, path, offset, length, condition):
        return super().read(path, offset + 1, length, condition)

    def rename(self, source, target):
        print("stalled", file=sys.stderr, flush=True)
        threading.Event().wait(2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_has_named_its_failures(number, tmp_path):
    (tmp_path / "lab.py").write_text(STALLING)
    command = [sys.executable, "-m", "tfvfs.cli", "conformance", "lab://x"]
    command += ["--only", "read/ranges", "--only", "rename_file/moves"]
    command += ["--plugin", tmp_path / "lab.py", "--junit", tmp_path / "out.xml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as run:
        assert run.stderr.readline() == "stalled\n"
        run.send_signal(number)
        out = run.stdout.read()
    assert run.returncode and "FAILED read/ranges" in out
    assert ("STOPPED lab://x" in out) == (number == signal.SIGTERM)
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("errors")) == ("1", "1")
    assert suite.find("testcase[@name='rename_file/moves']/skipped") is not None


def test_a_secret_is_hidden_also_where_it_is_quoted():
    class Careless(Cloud):
        def copy(self, source, target, stat):
            raise RuntimeError(f"no login with {self.password!r}")

    env = serving(Careless, password="open\\sesame")
    report = conformance.run("lab://x", env=env, only="copy_file/copies")
    assert "no login" in str(report) and "sesame" not in str(report) + report.to_junit()


def test_the_folders_of_jobs_are_let_go():
    def run():
        assert conformance.run("lab://x", env=serving(Cloud), only="jobs/disk_tier")
        return len(os.listdir("/dev/fd"))

    assert run() >= [run() for _ in range(3)][-1]
