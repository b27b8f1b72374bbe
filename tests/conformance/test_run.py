"""``conformance.run``: its report, its folder, read-only drivers, hangs and interruptions."""

import itertools
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

import tfvfs
from tests.fakes import Bucket, Plain, Served, Versioned, serving
from tfvfs import conformance


class Shouting(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data.upper(), condition)


def test_a_failure_shows_the_rule_the_calls_and_what_was_expected_and_seen():
    report = conformance.run("lab://x", env=serving(Shouting), only="rename_file/over_a_file")
    assert not report
    assert str(report) == f"{report.failures[0]}\n\n{report.summary()}"
    assert "\nFAILED lab://x: 0 passed, 1 failed, 0 skipped, " in report.summary()
    lines = str(report.failures[0]).splitlines()
    assert lines[-1].startswith("      driver.read('<folder>/target', 0, 262144, Condition()) -> ")
    assert "Chunk(data=b'NEW', stat=FileStatistics(length=3, signature=" in lines[-1]
    assert [line for line in lines if not line.startswith(" " * 6)] == [
        "FAILED rename_file/over_a_file",
        "  rule:     rename_file replaces the target.",
        "  expected: the content of 'target': b'new'",
        "  seen:     b'NEW'",
        "  calls:",
        "    given a directory at '<folder>' -> OK",
        "    given b'new' at '<folder>/source' -> OK",
        "    given b'the old one' at '<folder>/target' -> OK",
        "    env.rename_file('<folder>/source', '<folder>/target') -> OK",
        "    env.get_children('<folder>') -> ['target']",
        "    env.read_bytes('<folder>/target') -> b'NEW'",
    ]


def test_a_failure_says_where_long_values_differ():
    class Flipping(Versioned):
        def store(self, path, data, condition):
            return super().store(path, data[:200] + data[200:].replace(b"\xc8", b"?"), condition)

    (failure,) = conformance.run("lab://x", env=serving(Flipping), only="read/whole_file").failures
    assert failure.seen.endswith("differs from byte 200 on")


def test_the_report_lists_each_skipped_case_under_the_capability_that_it_needs():
    report = conformance.run("lab://x", env=serving(Plain), only=["capabilities/*"])
    assert report.passed
    assert (
        "SKIPPED because conditional_writes is not declared:\n"
        "  capabilities/conditional_writes\n  capabilities/overlapping_appends\n"
    ) in str(report)
    assert "capabilities/exclusive_create" not in str(report)


def test_a_run_in_which_every_case_is_skipped_is_no_pass():
    report = conformance.run("lab://x", env=serving(Plain), only="object_store/*")
    assert report.skipped
    assert not report.passed


def test_json_and_junit_hold_every_result_whatever_its_characters():
    class Garbled(Versioned):
        def rename(self, source, target):
            raise RuntimeError("\x1b\udcff<&>")

    only = ["rename_file/moves", "stat/files", "object_store/doubled_slash"]
    report = conformance.run("lab://x", env=serving(Garbled), only=only)
    fields = json.loads(report.to_json())
    assert fields["counts"] == {"passed": 1, "failed": 1, "skipped": 1}
    assert (fields["passed"], fields["capabilities"]["atomic_writes"]) == (False, True)
    assert fields["results"][1]["calls"] == list(report.failures[0].calls)
    suite = ElementTree.fromstring(report.to_junit().encode()).find("testsuite")
    counts = [int(suite.get(count)) for count in ("tests", "failures", "skipped")]
    assert counts == [cases := len(conformance.list_cases()), 1, cases - 2]
    assert "\\x1b\\udcff<&>" in suite.find("testcase/failure").text


def test_fail_fast_stops_at_the_first_failure_and_progress_gets_each_result():
    seen = []
    report = conformance.run("lab://x", env=serving(Shouting), fail_fast=True, progress=seen.append)
    assert report.failures == [report.results[-1]]
    assert tuple(seen) == report.results


def test_a_seed_decides_the_random_sequence():
    class Logged(Plain):
        def make_dir(self, path):
            made.append(path.split("/", 2)[2:])
            super().make_dir(path)

    runs = []
    for seed in (1, 1, 2):
        runs.append(made := [])
        assert conformance.run("lab://x", env=serving(Logged), only="sequences/1", seed=seed)
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("wrong", [{"only": "fresh/*"}, {"timeout": 0}, {"uri": ""}])
def test_a_wrong_argument_is_refused(wrong):
    with pytest.raises(tfvfs.InvalidArgumentError):
        conformance.run(**{"uri": "memory://unused", **wrong})


def test_an_unknown_scheme_is_a_failure_of_the_set_up():
    (failure,) = conformance.run("no-such-scheme://user:hunter2@x").results
    assert (failure.case, failure.outcome) == ("suite/set_up", "failed")
    assert "UNIMPLEMENTED" in failure.seen
    assert "hunter2" not in str(failure)


def test_files_that_cannot_be_put_in_place_fail_the_case():
    class Full(Plain):
        def store(self, path, data, condition):
            raise tfvfs.ResourceExhaustedError("full")

    (failure,) = conformance.run("lab://x", env=serving(Full), only="stat/files").results
    assert failure.outcome == "failed"
    assert failure.rule.startswith("Set-up")


def test_a_folder_that_cannot_be_removed_is_a_failure_that_names_it():
    class Hoarding(Plain):
        def remove_dir(self, path):
            pass

    (failure,) = conformance.run("lab://x", env=serving(Hoarding), only="stat/files").failures
    assert failure.case == "suite/clean_up"
    assert "lab://x/tfvfs-conformance-" in failure.seen


@pytest.mark.parametrize("uri", ["./new [1]/deeper/", "file://{}/new*", "."])
def test_any_spelling_of_a_folder_works_and_is_left_as_it_was(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    only = ["get_matching_paths/*", "translate_name/*", "errors/*", "*itself", "*/refuses_the_root"]
    report = conformance.run(uri.format(tmp_path), only=only)
    assert report.passed, str(report)
    assert list(tmp_path.iterdir()) == []


def test_the_callers_env_keeps_its_mode_and_its_cache():
    env = serving(Bucket)
    env.write_bytes("lab://mine", b"cached")
    env.read_bytes("lab://mine")
    before = env.stats(), env.get_configuration("lab")
    only = ["flush_caches/*", "configuration/*", "create_dir/*"]
    assert conformance.run("lab://x", env=env, only=only)
    assert (env.stats(), env.get_configuration("lab")) == before


@pytest.mark.slow
def test_a_read_only_driver_is_tested_on_the_files_of_its_mirror(tmp_path):
    report = conformance.run("lab://", env=serving(Served(tmp_path)), mirror=tmp_path)
    assert report.passed, str(report)
    passed = {result.case for result in report.results if result.outcome == "passed"}
    assert passed >= {
        "freshness/replaced_by_another_client",
        "capabilities/read_only",
        "sequences/1",
    }
    assert "SKIPPED because the driver is read-only:" in str(report)
    assert list(tmp_path.iterdir()) == []


def test_a_stale_read_only_driver_fails(tmp_path):
    class Stale(Served):
        def stat(self, path):
            stat = super().stat(path)
            return stat if stat.is_directory else tfvfs.FileStatistics(stat.length, signature="1")

    env = serving(Stale(tmp_path))
    report = conformance.run("lab://", env=env, mirror=tmp_path, only="freshness/*")
    assert report.failures[0].rule.startswith("Freshness 1")


@pytest.mark.parametrize("mirror", [None, "elsewhere"])
def test_a_read_only_driver_without_its_mirror_fails_the_set_up(mirror, tmp_path):
    env = serving(Served(tmp_path))
    (failure,) = conformance.run("lab://", env=env, mirror=mirror and tmp_path / mirror).results
    assert (failure.case, failure.outcome) == ("suite/set_up", "failed")
    assert "mirror" in failure.expected
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_driver_that_hangs_fails_and_the_run_ends():
    released = threading.Event()

    class Hanging(Plain):
        def read(self, path, offset, length, condition):
            released.wait()
            return super().read(path, offset, length, condition)

    driver = Hanging()
    try:
        report = conformance.run("lab://x", env=serving(driver), only="read/*", timeout=1)
    finally:
        released.set()
    assert [result.seen for result in report.results[:3]] == ["none within 1 s"] * 3
    assert report.results[0].calls[-1] == "env.read_bytes('<folder>/binary') -> no answer"
    assert [result.case for result in report.results[3:]] == ["suite/gave_up"]
    assert driver.entries() == []


def test_ctrl_c_stops_the_case_and_removes_the_folder():
    class Interrupted(Versioned):
        def rename(self, source, target):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert pressed.wait(60)
            self.files[target] = self.files.pop(source)

    def press(*arguments):
        pressed.set()
        raise KeyboardInterrupt

    pressed, driver = threading.Event(), Interrupted()
    handler = signal.signal(signal.SIGINT, press)
    try:
        with pytest.raises(KeyboardInterrupt):
            conformance.run("lab://x", env=serving(driver), only="rename_file/over_a_file")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert driver.entries() == []


@pytest.mark.skipif(sys.platform != "linux", reason="the batch policy is Linux's")
def test_threads_race_under_the_usual_policy_even_in_a_batch_job():
    policies = set()

    class Watched(Versioned):
        def store(self, path, data, condition):
            policies.add(os.sched_getscheduler(0))
            return super().store(path, data, condition)

    def job():
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        report = conformance.run("lab://", env=serving(Watched), only="races/replacing_a_file")
        return report.passed, os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(job).result() == (True, os.SCHED_BATCH)
    assert os.SCHED_OTHER in policies


@pytest.mark.slow
@pytest.mark.parametrize(("thorough", "rounds"), [(False, 3), (True, 30)])
def test_a_thorough_run_also_races_a_file_of_many_parts_for_longer(thorough, rounds):
    commits = itertools.count()

    class Counted(Versioned):
        def store(self, path, data, condition):
            next(commits)
            return super().store(path, data, condition)

    only = "races/replacing_a_file_of_many_parts"
    assert conformance.run("lab://", env=serving(Counted), only=only, thorough=thorough).passed
    assert next(commits) == 1 + rounds
