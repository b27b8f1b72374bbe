"""Listing, skipping and excusing cases, what a failure shows, and immutable stores."""

import dataclasses
import json
import shutil
import zipfile
from xml.etree import ElementTree

import pytest

import tfvfs
from tests.fakes import DIRECTORY, Bucket, Plain, Versioned, serving
from tfvfs import conformance
from tfvfs.filesystems import Chunk, Driver, Entry, FileStatistics


class Folding(Bucket):
    def resolve(self, path):
        return super().resolve(path).lower()


def run(driver, **options):
    return conformance.run("lab://x", env=serving(driver), **options)


def test_the_list_has_each_case_with_its_rule_and_needs():
    listed = conformance.list_cases(only="scale/*", skip="*threads*")
    needs = {case["case"]: case["needs"] for case in listed}
    assert needs["scale/very_many_parts"] == ["writes", "thorough"]
    assert needs["scale/long_listing"] == []
    assert all(name.startswith("scale/") and "threads" not in name for name in needs)
    assert "1,000" in listed[0]["rule"]


def test_what_is_left_out_is_named_in_every_form_of_the_report():
    only = ["names/case", "names/hidden", "scale/large_file", "links/are_flagged"]
    report = run(Folding, only=only, skip="names/case")
    assert report.passed and [result.case for result in report.results] == ["names/hidden"]
    assert "LEFT OUT because of --skip:\n  names/case\n" in str(report)
    assert "LEFT OUT because the run is not --thorough:\n  scale/large_file\n" in str(report)
    cases = len(conformance.list_cases())
    assert f"1 passed, 0 failed, 0 skipped, {cases - 1} left out" in str(report)
    assert "make_link" in json.loads(report.to_json())["left_out"]["links/are_flagged"]
    suite = ElementTree.fromstring(report.to_junit()).find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/skipped"))) == (str(cases), cases - 1)


def test_skipping_everything_is_no_pass():
    report = run(Plain, only="stat/files", skip="stat/*")
    assert not report.passed and "; no case ran" in str(report)


def test_an_expected_failure_is_reported_with_its_reason_and_the_run_passes():
    report = run(
        Folding,
        only=["names/case", "names/hidden"],
        expect_failure={"names/case": "it ignores case"},
    )
    assert report.passed and not report.failures
    (result,) = report.expected_failures
    assert (result.case, result.excuse) == ("names/case", "it ignores case")
    assert "EXPECTED FAILURE names/case" in str(report) and "it ignores case" in str(report)
    assert json.loads(report.to_json())["counts"]["expected_failure"] == 1
    suite = ElementTree.fromstring(report.to_junit()).find("testsuite")
    assert suite.get("failures") == "0"
    assert "it ignores case" in suite.find("testcase/skipped").get("message")


def test_an_expected_failure_fails_the_run_once_it_passes():
    (failure,) = run(Bucket, only="stat/files", expect_failure={"stat/files": "a quirk"}).failures
    assert "take it off" in failure.seen and failure.excuse == "a quirk"


def test_a_case_that_fails_in_one_mode_only_is_as_expected():
    class NoOrphans(Bucket):
        def store(self, path, data, condition):
            self.stat(path.rpartition("/")[0])
            return super().store(path, data, condition)

    case = "write_bytes/missing_parent"
    report = run(NoOrphans, only=case, expect_failure={case: "parents must exist"})
    assert [result.outcome for result in report.results] == ["expected_failure", "passed"]
    assert report.passed


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"skip": "name/case"}, "no case matches"),
        ({"expect_failure": {"name/case": "why"}}, "no case matches"),
        ({"expect_failure": {"names/case": " "}}, "give a reason"),
        ({"expect_failure": ["names/case"]}, "takes a dict"),
        ({"hooks": "json"}, "has no hook"),
        ({"exported": True, "mirror": "elsewhere"}, "give one"),
    ],
)
def test_a_wrong_choice_is_refused(options, advice):
    with pytest.raises(tfvfs.InvalidArgumentError, match=advice):
        run(Plain, **options)


def test_stop_is_refused_without_start():
    with pytest.raises(tfvfs.InvalidArgumentError, match="both"):
        conformance.Hooks(stop=print)


def test_an_async_hook_is_refused():
    async def make_link(link, target):
        pass

    with pytest.raises(tfvfs.InvalidArgumentError, match="async def"):
        conformance.Hooks(make_link=make_link)


def test_a_driver_whose_young_files_have_no_signature_may_sync():
    class Young(Versioned):
        capabilities = Plain.capabilities

        def stat(self, path):
            return dataclasses.replace(super().stat(path), signature=None)

    report = run(Young, only="write/*")
    assert report.passed, str(report)


def test_a_failure_shows_where_the_driver_raised_and_no_secret():
    class Careless(Versioned):
        def __init__(self, password: str):
            super().__init__()
            self.password = password

        def rename(self, source, target):
            json.loads("{}")[self.password]

    env = tfvfs.Env(options={"lab": {"password": "open-sesame"}})
    env.register("lab", Careless)
    (failure,) = conformance.run("lab://x", env=env, only="rename_file/moves").failures
    line = Careless.rename.__code__.co_firstlineno + 1
    assert failure.where == f"{__file__}:{line}, in rename"
    assert failure.trace[-1].startswith("  driver.rename('<folder>/source', '<folder>/d/target')")
    assert failure.trace[-1].endswith(f"(test_choices.py:{line}, in rename)")
    assert f"  raised:   {failure.where}" in str(failure)
    assert "open-sesame" not in str(failure)


def test_names_that_look_alike_are_shown_escaped():
    class Composing(Versioned):
        def list(self, path, prefix):
            return [Entry(e.name.replace("e\u0301", "\xe9")) for e in super().list(path, prefix)]

    failure = run(Composing, only="names/unicode").failures[0]
    assert failure.seen.endswith(r"without ['e\u0301']") and str(failure).isascii()


def test_a_promise_that_is_withdrawn_during_the_run_is_not_held_against_the_driver():
    class Learning(Versioned):
        def open_write(self, path, condition):
            if condition.if_match:
                self.capabilities = Plain.capabilities
            return super().open_write(path, tfvfs.Condition())

    report = run(Learning, only=["stat/files", "capabilities/conditional_writes", "races/if_match"])
    assert [result.outcome for result in report.results] == ["passed", "skipped", "skipped"]
    assert not report.capabilities.conditional_writes


class Zip(Driver):
    def __init__(self, archive):
        with zipfile.ZipFile(archive) as file:
            self.members = {name: file.read(name) for name in file.namelist()}

    def stat(self, path):
        if not path or f"{path}/" in self.members:
            return DIRECTORY
        return FileStatistics(len(self.content(path)))

    def content(self, path):
        if path not in self.members:
            raise FileNotFoundError(path)
        return self.members[path]

    def list(self, path, prefix):
        for member in self.members:
            parent, _, name = member.removesuffix("/").rpartition("/")
            if parent == path:
                yield Entry(name, member.endswith("/"))

    def read(self, path, offset, length, condition):
        return Chunk(self.content(path)[offset : offset + length])


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    conformance.export(folder / "tree", seed=3)
    return shutil.make_archive(folder / "tree", "zip", folder / "tree")


def on_archive(driver, **options):
    return conformance.run("lab://", env=serving(driver), exported=True, **options)


@pytest.mark.slow
def test_an_archive_is_certified_from_the_exported_tree(archive):
    report = on_archive(Zip(archive))
    assert report.passed and report.seed == 3, str(report)
    passed = {result.case for result in report.results if result.outcome == "passed"}
    assert passed >= {"names/unicode", "read/block_edges", "scale/long_listing", "processes/fork"}
    assert passed >= {"capabilities/read_only", "content/nuls", "stat/missing"}
    reasons = dict(report.left_out)
    assert "never changed" in reasons["freshness/following"]
    assert not any("again" in why for why in reasons.values())


@pytest.mark.slow
def test_a_bug_in_an_archives_driver_is_found(archive):
    class Stripping(Zip):
        def content(self, path):
            return super().content(path).rstrip(b"\0")

    report = on_archive(Stripping(archive), only="content/*")
    assert "content/nuls" in [failure.case for failure in report.failures]


@pytest.mark.slow
def test_a_tree_from_another_release_serves_the_cases_that_it_has_the_files_of(archive):
    driver = Zip(archive)
    manifest = json.loads(driver.members["manifest.json"])
    assert manifest["version"] == 1
    del manifest["cases"]["stat/files"]
    manifest["cases"]["stat/directories"] = "0" * 16
    driver.members["manifest.json"] = json.dumps(manifest).encode()
    report = on_archive(driver, only="stat/*")
    assert report.passed
    assert [case for case, why in report.left_out if "export" in why] == [
        "stat/files",
        "stat/directories",
    ]

    del driver.members["manifest.json"]
    (failure,) = on_archive(driver).results
    assert failure.case == "suite/set_up" and "manifest.json" in failure.expected


@pytest.mark.slow
def test_an_exported_tree_is_not_changed_by_a_driver_that_could(archive, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    with zipfile.ZipFile(archive) as file:
        file.extractall(tmp_path)
    before = state()
    report = conformance.run(tmp_path, exported=True)
    assert report.passed, str(report)
    assert state() == before


def test_an_export_needs_an_empty_folder(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(tfvfs.FailedPreconditionError, match="not empty"):
        conformance.export(tmp_path)
