"""The pytest class, used as a plugin's author would."""

import subprocess
import sys

from tests.requirements import ROOT

AUTHORS_TESTS = """
import pytest
from tests.fakes import Plain, Served, serving
from tfvfs.conformance import Suite, Target

class Forgetful(Plain):
    def copy(self, source, target, stat):
        pass

class TestBareUri(Suite):
    @pytest.fixture
    def target(self, tmp_path):
        return tmp_path

class TestForgetful(Suite):
    @pytest.fixture(scope="class")
    def target(self):
        return Target("lab://x", env=serving(Forgetful))

class TestExcused(Suite):
    @pytest.fixture
    def target(self):
        excuses = {"copy_file/replaces": "copies get lost", "stat/files": "it once failed"}
        return Target("lab://x", env=serving(Forgetful), expect_failure=excuses)

class TestSkipping(Suite):
    @pytest.fixture
    def target(self):
        return Target("lab://x", env=serving(Forgetful), skip="copy_file/*")

class TestReadOnly(Suite):
    @pytest.fixture
    def target(self, tmp_path):
        return Target("lab://", env=serving(Served(tmp_path)), mirror=tmp_path)

class TestNoMirror(Suite):
    @pytest.fixture
    def target(self, tmp_path):
        return Target("lab://", env=serving(Served(tmp_path)))
"""


def test_a_subclass_with_one_fixture_passes_fails_and_skips_each_case(tmp_path):
    (tmp_path / "test_lab.py").write_text(AUTHORS_TESTS)
    options = ["-v", "-rsx", "-o", f"pythonpath={ROOT}", "--basetemp", str(tmp_path / "temp")]
    command = [sys.executable, "-m", "pytest", *options, "-k", "copy_file/replaces or stat/files"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for name, stat, copy in [
        ("BareUri", "PASSED", "PASSED"),
        ("Forgetful", "PASSED", "FAILED"),
        ("Excused", "FAILED", "XFAIL"),
        ("Skipping", "PASSED", "SKIPPED"),
        ("ReadOnly", "PASSED", "SKIPPED"),
        ("NoMirror", "FAILED", "FAILED"),
    ]:
        assert f"Test{name}::test_conformance[stat/files] {stat}" in out
        assert f"Test{name}::test_conformance[copy_file/replaces] {copy}" in out
    assert "rule:     copy_file replaces the target." in out
    assert "the driver is read-only" in out
    assert "copies get lost" in out and "left out because of --skip" in out


def test_the_suite_runs_where_pytest_is_not_installed():
    program = (
        "import sys; sys.modules['pytest'] = None; from tfvfs.cli import main; "
        "main(['conformance', 'memory://x', '--only', 'stat/*'])"
    )
    assert b"\nPASSED" in subprocess.check_output([sys.executable, "-c", program])


LEAKING = """
import pytest
from tests.fakes import Plain, serving
from tfvfs.conformance import Suite, Target

OPEN = set()

class Connected(Plain):
    def attach(self, context):
        assert len(OPEN) < 2, "too many connections"
        OPEN.add(self)

    def close(self):
        OPEN.remove(self)

class TestOneEnvForEachCase(Suite):
    @pytest.fixture
    def target(self):
        return Target("lab://x", env=serving(Connected))
"""


def test_a_fixture_that_closes_no_env_uses_up_no_connections(tmp_path):
    (tmp_path / "test_lab.py").write_text(LEAKING)
    command = [sys.executable, "-m", "pytest", "-o", f"pythonpath={ROOT}", "-k", "path_exists"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0 and "3 passed" in ended.stdout, ended.stdout
