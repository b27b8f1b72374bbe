"""Each driver in ``bugs/`` has one bug. The suite must fail it, under the rule that it breaks."""

import pytest

from tests.conformance.planting import all_bugs, expect_failure
from tests.fakes import DIRECTORY, Bucket, Cloud, Disk, Markerless, Plain, Versioned, serving
from tfvfs import Driver, UnimplementedError, conformance

HOOKS = conformance.Hooks(other_store=lambda: {"address": "host/two"})


@pytest.mark.slow
@pytest.mark.parametrize("bug", all_bugs(), ids=lambda bug: bug.driver.__name__)
def test_a_planted_bug_fails_the_case_for_its_rule(bug):
    hooks = HOOKS if bug.case == "instances/another_store" else None
    expect_failure(bug.driver, bug.case, bug.rule, bug.options, hooks=hooks)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Plain, Versioned, Bucket, Disk])
def test_the_drivers_pass_without_their_bugs(kind):
    driver = kind()
    report = conformance.run("lab://scratch", env=serving(driver))
    assert report.passed and report.whole, str(report)
    assert set(report.methods) <= set(report.proven)
    assert driver.entries() == []


@pytest.mark.slow
def test_all_that_a_full_object_store_offers_is_proven():
    env = serving(Cloud, address="host/sound", password="open-sesame")
    report = conformance.run("lab://scratch", env=env, hooks=HOOKS)
    assert report.passed and set(report.methods) <= set(report.proven), str(report)
    assert report.safety["The disk tier"] == report.safety["Several writers"] == "safe"
    assert "no hooks stop and start" in report.safety["Outages"]


@pytest.mark.slow
def test_a_store_without_markers_passes_and_skips_only_what_needs_one():
    report = conformance.run("lab://scratch", env=serving(Markerless))
    assert report.passed and "no_empty_directories" in report.proven, str(report)
    assert sum(result.lacks == "empty_directories" for result in report.skipped) < 20
    assert not any("director" in why for _, why in report.left_out)


def refuse(self, *arguments):
    raise UnimplementedError("not written yet")


METHODS = ["stat", "list", "read", "open_write", "delete", "make_dir", "remove_dir"]


@pytest.mark.parametrize(
    "method",
    [refuse, lambda *arguments: None, lambda *arguments: DIRECTORY],
    ids=["unimplemented", "nothing", "a directory"],
)
def test_a_driver_that_does_nothing_passes_no_case(method):
    idle = type("Idle", (Driver,), dict.fromkeys(METHODS, method))
    report = conformance.run("lab://scratch", env=serving(idle))
    assert not report.passed
    assert {result.outcome for result in report.results} == {"failed"}
