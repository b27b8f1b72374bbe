"""Outages, throttling, slow connections, renewed credentials, logs on S3, and signals."""

import dataclasses
import math
import os
import signal
import subprocess
import sys
import time

import pytest

import tfvfs
from tests.servers import ACCESS_KEY, SECRET_KEY
from tfvfs.filesystems._layers import backoff

MIB = 1 << 20


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def clock(monkeypatch):
    """The seconds that retries have paused for. They take no real time."""
    now = [0.0]

    def policy(*arguments, **options):
        def sleep(seconds):
            now[0] += seconds

        return dataclasses.replace(
            backoff.RetryPolicy(*arguments, **options), clock=lambda: now[0], sleep=sleep
        )

    monkeypatch.setattr("tfvfs.filesystems._boundary.running.RetryPolicy", policy)
    return now


def test_a_store_that_has_answered_is_waited_for_with_a_warning(s3, clock, caplog):
    env = s3.new_env()
    tfvfs.save_checkpoint(s3.uri("c-1"), {"w": 1}, env=env)
    s3.proxy.inject(lambda request: clock[0] < 150, times=math.inf, status=503)
    tfvfs.save_checkpoint(s3.uri("c-2"), {"w": 2}, env=env)
    assert tfvfs.load_checkpoint(s3.root, env=env)["w"] == 2
    assert caplog.text.count("has stopped answering") == 1


@pytest.mark.parametrize(
    ("answered", "options", "budget"),
    [(True, {}, 180), (False, {}, 10), (True, {"retry_budget": 10}, 10)],
)
def test_how_long_an_outage_is_waited_for(s3, clock, answered, options, budget):
    env = s3.new_env(**options)
    if answered:
        assert not env.path_exists(s3.uri("f"))
    s3.proxy.inject(times=math.inf, status=503)
    with pytest.raises(tfvfs.UnavailableError):
        env.read_bytes(s3.uri("f"))
    assert budget - 2 <= clock[0] <= budget


def test_an_abort_that_fails_is_tried_again_later(s3):
    env = s3.new_env(retry_budget=0)
    s3.proxy.inject("partNumber|DELETE", times=math.inf, status=503)
    with pytest.raises(tfvfs.UnavailableError):
        env.write_bytes(s3.uri("f"), bytes(9 * MIB))
    assert s3.uploads()
    s3.proxy.reset()
    eventually(lambda: not s3.uploads())


def test_a_throttled_page_is_the_only_one_that_is_asked_for_again(s3):
    def page(status, headers, body):
        number = int(s3.proxy.requests[-1].path.partition("continuation-token=")[2][:1] or 0)
        more = f"<IsTruncated>{str(number < 4).lower()}</IsTruncated>"
        token = f"<NextContinuationToken>{number + 1}</NextContinuationToken>"
        key = f"<Contents><Key>root/{number}</Key><Size>0</Size></Contents>"
        return 200, {}, f"<ListBucketResult>{more}{token}{key}</ListBucketResult>".encode()

    s3.proxy.inject("continuation-token=3", status=503)
    s3.proxy.inject("list-type", times=math.inf, status=200, rewrite=page)
    assert s3.env.get_children(s3.root) == list("01234")
    assert len(s3.proxy.requests) == 6


@pytest.mark.parametrize("skip", [0, 1], ids=["through botocore", "sent directly"])
def test_a_connection_that_drips_is_replaced(s3, skip):
    data = os.urandom(MIB)
    s3.put("f", data)
    fault = s3.proxy.inject("GET", skip=skip, drip=100)
    assert s3.new_env(retry_budget=0).read_bytes(s3.uri("f")) == data
    assert fault.fired and len(s3.proxy.requests) == 3


@pytest.mark.parametrize("call", ["read_bytes", "stat", "write"])
def test_credentials_are_looked_up_again(new_store, tmp_path, monkeypatch, call):
    store = new_store("minio")
    store.put("f", b"x")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    env = store.new_env()

    def use():
        if call == "write":
            return env.write_bytes(store.uri("f"), b"new")
        return getattr(env, call)(store.uri("f"))

    for key in (None, "expired"):
        if key:
            file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=old\n")
        with pytest.raises(tfvfs.UnauthenticatedError):
            use()
    file.write_text(
        f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
    )
    use()
    assert store.get("f") == (b"new" if call == "write" else b"x")


LOGS = {
    "GFile": "logging.StreamHandler(stream := gfile.GFile(root + '/log', 'a', env=env))",
    "open": "logging.StreamHandler(stream := env.open(root + '/log', 'a'))",
    "own": "Appending()",
    "queued": "queued(logging.StreamHandler(gfile.GFile(root + '/log', 'a', env=env)))",
}


@pytest.mark.parametrize("handler", LOGS)
@pytest.mark.parametrize("level", ["DEBUG", "INFO"])
def test_a_log_on_s3_neither_hangs_nor_loses_a_line(new_store, handler, level):
    store = new_store("minio", proxied=True)
    store.put("log", b"\n" * 6 * MIB)  # Appending to this much takes other threads.
    store.proxy.inject("PUT", status=503, times=2)
    result = store.run(f"""
        import logging.handlers, queue, threading
        from tfvfs import gfile

        class Appending(logging.Handler):
            def emit(self, record):
                with lock, env.open(root + "/log", "a") as file:
                    file.write(self.format(record) + "\\n")

        def queued(handler):
            listener = logging.handlers.QueueListener(records, handler)
            listener.start()
            return logging.handlers.QueueHandler(records)

        lock, records = threading.RLock(), queue.Queue()
        logging.basicConfig(handlers=[{LOGS[handler]}], level="{level}")
        for step in range(2):
            logging.warning("step %d", step)
            other = threading.Thread(target=env.write_bytes, args=(root + "/f", bytes(9 << 20)))
            other.start()
            logging.warning("beside %d", step)
            other.join()
        records.join()
    """)
    assert result.returncode == 0 and not result.stderr, result.stderr
    lines = [line for line in store.get("log").decode().splitlines() if ":root:" in line]
    assert lines == [f"WARNING:root:{word} {n}" for n in range(2) for word in ("step", "beside")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("how", ["threads", "outage", "workers"])
def test_a_signal_stops_a_copy_and_leaves_nothing(new_store, tmp_path, number, how):
    store = new_store("minio", proxied=True)
    for name in "abc":
        with open(tmp_path / name, "wb") as file:
            file.truncate(30 * MIB)
    store.proxy.inject(
        "partNumber", times=math.inf, **{"status": 503} if how == "outage" else {"delay": 2}
    )
    command = [sys.executable, "-m", "tfvfs.cli", "cp", *(str(tmp_path / n) for n in "abc")]
    command += [store.uri("copy/"), *(["--workers", "1"] if how == "workers" else [])]
    with subprocess.Popen(
        command,
        env=store.environ,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: any("partNumber" in r.path for r in store.proxy.requests))
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert store.keys() == [] and store.uploads() == []
