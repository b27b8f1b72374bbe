"""A plugin can do all that a built-in driver does, and gets the same treatment."""

import contextlib
import dataclasses
import itertools
import os

import pytest

import tfvfs
from tests.fakes import Flat
from tfvfs import FileStatistics, conformance


def serving(driver, **options):
    env = tfvfs.Env(options={"lab": options})
    env.register("lab", driver)
    return env


@pytest.mark.slow
@pytest.mark.usefixtures("batch")
def test_an_object_store_of_five_methods_keeps_the_contract():
    report = conformance.run("lab://bucket", env=serving(Flat))
    assert report.passed, str(report)
    assert {"object_store", "conditional_writes", "walk_page"} <= set(report.proven)


def test_a_listing_that_fails_costs_one_page():
    class Busy(Flat):
        calls = itertools.count()

        def list_objects(self, *arguments):
            page = super().list_objects(*arguments)
            if next(self.calls) == 2:
                raise tfvfs.UnavailableError("slow down")
            return page

    driver, names = Busy(), [f"{n:03}" for n in range(200)]
    driver.objects = {f"b/d/{name}": (b"x", FileStatistics(1), None) for name in names}
    found = serving(driver).scan("lab://b/d", recursive=True)
    assert [(entry.name, entry.stat.length) for entry in found] == [(name, 1) for name in names]
    assert driver.tokens == [None, "049", "099", "099", "149"]


def test_a_scan_to_a_depth_does_not_list_all_that_lies_deeper():
    driver = Flat()
    driver.objects = {f"b/d/x/y/{n}": (b"", FileStatistics(), None) for n in range(500)}
    assert [e.name for e in serving(driver).scan("lab://b/d", max_depth=2)] == ["x", "x/y"]
    assert len(driver.tokens) == 3


def test_a_commit_whose_reply_is_lost_lands_once():
    class Forgetful(Flat):
        puts = 0

        def put(self, *arguments):
            super().put(*arguments)
            self.puts += 1
            raise ConnectionResetError

    env = serving(driver := Forgetful())
    with env.open("lab://b/f", "xb") as file:
        file.write(b"once")
    assert env.read_bytes("lab://b/f") == b"once" and driver.puts == 1


def test_the_context_retries_counts_and_hides():
    class Talkative(Flat):
        counts_requests = True
        failures = 2

        def request(self):
            self.context.count_request("ping")
            if self.failures:
                self.failures -= 1
                raise tfvfs.UnavailableError("not yet")

        def head(self, path):
            self.context.hide("open-sesame")
            self.context.retry(self.request)
            raise tfvfs.DataLossError("the server said open-sesame")

    env = serving(Talkative)
    with pytest.raises(tfvfs.DataLossError, match="the server said") as raised:
        env.stat("lab://b/f")
    assert "open-sesame" not in str(raised.value)
    assert env.stats()["schemes"]["lab"]["requests"] == {"ping": 3}


def test_a_capability_can_be_withdrawn():
    env = serving(driver := Flat())
    env.open("lab://b/first", "x").close()
    driver.capabilities = tfvfs.ObjectStoreDriver.capabilities
    assert not env.capabilities("lab").exclusive_create
    assert "list" not in env.stats()["schemes"]["lab"]["calls"]
    env.open("lab://b/second", "x").close()
    assert env.stats()["schemes"]["lab"]["calls"]["list"] == 1  # It has looked for intents.


def test_closing_an_env_closes_its_drivers_once_and_ends_its_use():
    with serving(driver := Flat()) as env:
        env.write_bytes("lab://b/f", b"x")
        env.new_client().close()
        assert env.read_bytes("lab://b/f") == b"x" and driver.closings == 0
    env.close()
    assert env.closed and driver.closings == 1
    with pytest.raises(tfvfs.FailedPreconditionError, match="closed"):
        env.read_bytes("lab://b/f")


def test_an_object_store_that_lacks_a_method_is_refused():
    half = type("Half", (tfvfs.ObjectStoreDriver,), {"head": Flat.head, "get": Flat.get})
    with pytest.raises(tfvfs.FailedPreconditionError, match="add list_objects"):
        serving(half).stat("lab://b/f")


@pytest.mark.parametrize("method", ["write", "commit", "publish"])
def test_an_async_writer_is_refused_in_those_words(method):
    async def later(*arguments):
        pass

    class Asynchronous(Flat):
        def open_write(self, path, condition):
            writer = tfvfs.SpooledWriter(later if method == "publish" else print)
            setattr(writer, method, later)
            return writer

    with pytest.raises(tfvfs.FailedPreconditionError, match="later is an async def"):
        serving(Asynchronous).write_bytes("lab://b/f", b"content")


@pytest.mark.parametrize(("failing", "survives"), [({0, 1}, True), ({1}, False)])
def test_a_first_write_is_retried_on_a_new_writer_and_a_later_one_fails(failing, survives):
    class Halting(tfvfs.SpooledWriter):
        def write(self, data):
            super().write(data[:10])
            if next(writes) in failing:
                raise ConnectionResetError
            super().write(data[10:])

        def abort(self):
            aborted.append(self)

    class Streaming(Flat):
        def open_write(self, path, condition):
            return Halting(lambda file: self.put(path, file, condition, "id"))

    env, writes, aborted = serving(Streaming), itertools.count(), []
    env_error = contextlib.nullcontext() if survives else pytest.raises(tfvfs.UnavailableError)
    with env_error, env.new_writable_file("lab://b/f") as file:
        file.append(b"a" * 100_000)
        file.append(b"b" * 100_000)
    assert len(aborted) == len(failing)
    assert env.path_exists("lab://b/f") == survives
    assert not survives or env.read_bytes("lab://b/f") == b"a" * 100_000 + b"b" * 100_000


def test_closing_a_copy_of_an_env_leaves_its_drivers_open():
    with serving(driver := Flat()) as env:
        with env.with_options("s3", timeout=3) as copy:
            copy.write_bytes("lab://b/f", b"x")
        assert driver.closings == 0 and env.read_bytes("lab://b/f") == b"x"
    assert driver.closings == 1


def test_a_child_gets_an_error_from_a_driver_that_does_not_survive_a_fork():
    class Fragile(Flat):
        capabilities = dataclasses.replace(Flat.capabilities, survives_fork=False)

    used, unused = serving(Fragile), serving(type("Other", (Fragile,), {}))
    used.write_bytes("lab://b/f", b"x")
    if not (child := os.fork()):
        try:
            unused.write_bytes("lab://b/f", b"one that starts in the child works")
            with contextlib.suppress(tfvfs.FailedPreconditionError):
                serving(Fragile).path_exists("lab://b/f")
                os._exit(2)
            used.read_bytes("lab://b/f")
        except tfvfs.FailedPreconditionError as error:
            os._exit(7 if "spawn" in str(error) and unused.path_exists("lab://b/f") else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert used.read_bytes("lab://b/f") == b"x"


@pytest.mark.parametrize("local", [False, True])
def test_a_file_that_is_deleted_under_a_drivers_own_reader_is_aborted(local):
    class Handle(tfvfs.Reader):
        def __init__(self, driver, path):
            self.driver, self.path, self.stat = driver, path, driver.stat(path)

        def read_into(self, offset, view):
            data = self.driver.found(self.path)[0][offset : offset + len(view)]
            view[: len(data)] = data
            return len(data)

    class Handing(Flat):
        capabilities = dataclasses.replace(Flat.capabilities, local=local)

        def open_read(self, path):
            return Handle(self, path)

    (env := serving(Handing)).write_bytes("lab://b/f", b"content")
    with env.new_random_access_file("lab://b/f") as file:
        env.delete_file("lab://b/f")
        with pytest.raises(tfvfs.AbortedError, match="lab://b/f"):
            file.read(0, 3)
