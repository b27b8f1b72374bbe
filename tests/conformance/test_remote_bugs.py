"""Bugs that take a real socket, or real links, to show: forks, leaks, outages and links."""

import contextlib
import functools
import itertools
import os
import socket
import socketserver
import threading

import pytest

import tfvfs
from tests.conformance.planting import Pieces, expect_failure
from tests.fakes import Folder, Served, Versioned, serving
from tfvfs import conformance
from tfvfs.filesystems import FileStatistics

pytestmark = pytest.mark.slow


class Echo:
    """A server that repeats each line. Stopping it breaks its connections."""

    def __init__(self):
        self.port, self.connections = 0, []
        self.start()

    def start(self):
        class Handler(socketserver.StreamRequestHandler):
            def handle(handler):
                self.connections.append(handler.connection)
                with contextlib.suppress(OSError):
                    for line in handler.rfile:
                        handler.wfile.write(line)

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self.server = Server(("127.0.0.1", self.port), Handler)
        self.port = self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def echo():
    server = Echo()
    yield server
    server.stop()


class Remote(Versioned):
    """Makes a round trip before each call, on one connection."""

    def __init__(self, port: int):
        super().__init__()
        self.port, self.connection = port, None

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=2)

    def ask(self):
        line = os.urandom(8).hex().encode() + b"\n"
        with self.lock:
            try:
                self.connection = self.connection or self.connect()
                self.connection.sendall(line)
                if not (reply := self.connection.recv(len(line))):
                    raise ConnectionResetError
            except OSError:
                self.close()
                raise
        if reply != line:
            raise tfvfs.DataLossError("a reply to another request")

    def stat(self, path):
        self.ask()
        return super().stat(path)

    def list(self, path, prefix):
        self.ask()
        return super().list(path, prefix)

    def read(self, path, offset, length, condition):
        self.ask()
        return super().read(path, offset, length, condition)

    def store(self, path, data, condition):
        self.ask()
        return super().store(path, data, condition)

    def delete(self, path):
        self.ask()
        super().delete(path)

    def make_dir(self, path):
        self.ask()
        super().make_dir(path)

    def remove_dir(self, path):
        self.ask()
        super().remove_dir(path)

    def after_fork(self):
        super().after_fork()
        self.connection = None

    def close(self):
        if self.connection:
            self.connection.close()
        self.connection = None


class SharesItsConnectionWithChildren(Remote):
    after_fork = Versioned.after_fork


class NeedsAThreadThatNoChildHas(Remote):
    def __init__(self, port: int):
        super().__init__(port)
        self.pid = os.getpid()

    def ask(self):
        if os.getpid() != self.pid:
            threading.Event().wait()


class LeaksAConnectionForEachRead(Remote):
    def read(self, path, offset, length, condition):
        vars(self).setdefault("leaked", []).append(self.connect())
        return super().read(path, offset, length, condition)


class ClosesNothing(Remote):
    def close(self):
        pass


class TakesAnOutageForMissing(Remote):
    def stat(self, path):
        try:
            return super().stat(path)
        except OSError:
            raise FileNotFoundError(path) from None


class SwallowsAnOutageInList(Remote):
    def list(self, path, prefix):
        with contextlib.suppress(OSError):
            return super().list(path, prefix)
        return []


class EndsAListingAtAnOutage(Remote):
    def list(self, path, prefix):
        for entry in super().list(path, prefix):
            try:
                self.ask()
            except OSError:
                return
            yield entry


class SwallowsAnOutageInCommit(Remote):
    def store(self, path, data, condition):
        with contextlib.suppress(ConnectionError):
            return super().store(path, data, condition)


class UsesUpItsPartsInAFailedCommit(Remote):
    def open_write(self, path, condition):
        def publish(pieces):
            data, pieces[:] = b"".join(pieces), []
            self.connect().close()
            return self.store(path, data, condition)

        return Pieces(publish)


class SwallowsAnOutageInCopy(Remote):
    def copy(self, source, target, stat):
        with contextlib.suppress(ConnectionError):
            self.store(target, self.file(source)[0], tfvfs.Condition())


class SwallowsAnOutageInDelete(Remote):
    def delete(self, path):
        with contextlib.suppress(ConnectionError):
            super().delete(path)


class LeavesAnOutageUnclassified(Remote):
    def connect(self):
        try:
            return super().connect()
        except OSError as error:
            raise RuntimeError("no server") from error


def run(driver, echo, **options):
    env = tfvfs.Env(options={"lab": {"port": echo.port}})
    env.register("lab", driver)
    hooks = conformance.Hooks(stop=echo.stop, start=echo.start)
    with env:
        return conformance.run("lab://x", env=env, hooks=hooks, **options)


def test_the_driver_passes_without_its_bugs(echo):
    report = run(Remote, echo, only=["outages/*", "processes/*"])
    assert report.safety["Forked workers"] == "safe"
    assert report.passed and {why for _, why in report.left_out} == {"of --only"}, str(report)


@pytest.mark.parametrize(
    ("driver", "case", "words"),
    [
        (SharesItsConnectionWithChildren, "processes/fork", "another request"),
        (NeedsAThreadThatNoChildHas, "processes/fork", "hung or crashed"),
        (LeaksAConnectionForEachRead, "processes/leaks", "left by a read"),
        (ClosesNothing, "processes/close", "a driver that is closed"),
        (TakesAnOutageForMissing, "outages/looking", "path_exists"),
        (TakesAnOutageForMissing, "processes/no_connection", "in a forked child"),
        (SwallowsAnOutageInList, "outages/looking", "without ['file']"),
        (SwallowsAnOutageInList, "processes/no_connection", "without ['file']"),
        (EndsAListingAtAnOutage, "outages/midway", "1000 in all"),
        (SwallowsAnOutageInCommit, "outages/committing", "since a commit was OK"),
        (UsesUpItsPartsInAFailedCommit, "outages/committing", "since a commit was OK"),
        (UsesUpItsPartsInAFailedCommit, "processes/commit_with_no_connection", "commit was OK"),
        (SwallowsAnOutageInCopy, "outages/changing", "'copy' exists"),
        (SwallowsAnOutageInDelete, "outages/changing", "'deleted' exists"),
        (LeavesAnOutageUnclassified, "outages/looking", "so that it is retried"),
    ],
)
def test_the_bug_fails_its_case_and_the_store_is_up_afterwards(driver, case, words, echo):
    report = run(driver, echo, only=case, timeout=3 if "Thread" in driver.__name__ else 60)
    # A connection that a child has shared may spoil the clean-up too.
    assert [f.case for f in report.failures if f.case != "suite/clean_up"] == [case], str(report)
    assert words in str(report)
    socket.create_connection(("127.0.0.1", echo.port)).close()


def test_a_hook_that_stops_nothing_is_no_pass():
    hooks = conformance.Hooks(stop=lambda: None, start=lambda: None)
    assert "none did" in expect_failure(Versioned, "outages/looking", "down", hooks=hooks).seen


def test_the_store_is_started_again_after_a_case_that_hangs():
    up = threading.Event()
    up.set()

    class Waiting(Versioned):
        def list(self, path, prefix):
            up.wait()
            return super().list(path, prefix)

    hooks = conformance.Hooks(stop=up.clear, start=up.set)
    only = ["outages/looking", "processes/leaks"]
    report = conformance.run("lab://x", env=serving(Waiting), hooks=hooks, only=only, timeout=2)
    assert [failure.case for failure in report.failures] == ["outages/looking"]


def test_a_start_that_fails_is_tried_again(echo):
    def start():
        if not next(tries):
            raise OSError("not yet")
        echo.start()

    tries, env = itertools.count(), serving(Remote(echo.port))
    hooks = conformance.Hooks(stop=echo.stop, start=start)
    report = conformance.run("lab://x", env=env, hooks=hooks, only="outages/looking")
    assert [result.outcome for result in report.results] == ["failed", "passed"]


class FlagsNoLink(Folder):
    list = Served.list


class RenamesWhatALinkLeadsTo(Folder):
    def rename(self, source, target):
        os.replace((self.folder / source).resolve(), (self.folder / target).resolve())


class StagesUnderANumber(Folder):
    numbers = itertools.count()

    def open_write(self, path, condition):
        staged, writer = self.folder / f".{next(self.numbers)}", tfvfs.Writer()
        writer.write = staged.write_bytes
        writer.commit = lambda: os.replace(staged, self.folder / path)
        return writer


def test_forked_writers_that_share_a_staging_name_are_found(tmp_path):
    expect_failure(StagesUnderANumber(tmp_path), "processes/fork", "forked children")


class StatsThroughALink(Folder):
    def stat_link(self, path):
        return FileStatistics(is_directory=self.stat(path).is_directory)


class DeletesWhatALinkLeadsTo(Folder):
    def delete(self, path):
        if (self.folder / path).is_symlink() and (self.folder / path).is_file():
            os.unlink((self.folder / path).resolve())
        super().delete(path)


@pytest.mark.parametrize(
    ("driver", "failing"),
    [
        (Folder, None),
        (FlagsNoLink, "links/inside_a_deleted_tree"),
        (RenamesWhatALinkLeadsTo, "links/renamed"),
        (StatsThroughALink, "links/deleted_themselves"),
        (DeletesWhatALinkLeadsTo, "links/inside_a_deleted_tree"),
    ],
)
def test_links_are_tested_through_the_hook(driver, failing, tmp_path):
    def make_link(link, target):
        os.symlink(*(tmp_path / uri.removeprefix("lab://") for uri in (target, link)))

    run = functools.partial(conformance.run, "lab://", env=serving(driver(tmp_path)))
    report = run(only=failing or "links/*", hooks=conformance.Hooks(make_link=make_link))
    assert [f.case for f in report.failures][:1] == ([failing] if failing else []), str(report)
    assert report.results and {why for _, why in report.left_out} == {"of --only"}
    assert "LEFT OUT because there is no hook make_link" in str(run(only="links/*"))
