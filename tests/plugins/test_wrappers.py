"""A plugin that wraps another scheme: the example of encryption."""

import random

import pytest

import tfvfs
from tests.requirements import ROOT
from tfvfs import conformance

KEY = "0123456789abcdef" * 4


def encrypting(store, inner="s3", key=KEY):
    pytest.importorskip("cryptography")
    store.env.load_plugin(ROOT / "examples/encrypted-plugin/tfvfs_encrypted.py")
    store.env.set_configuration("encrypted", "key", key)
    store.env.set_configuration("encrypted", "inner", inner)
    return "encrypted://" + store.root.partition("://")[2]


@pytest.mark.slow
@pytest.mark.usefixtures("batch")
def test_it_keeps_the_contract(new_store):
    store = new_store("minio")
    report = conformance.run(encrypting(store), env=store.env)
    assert report.passed, str(report)


@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 65537, 1 << 20])
def test_only_the_key_gives_the_bytes_back(new_store, size):
    store, content = new_store("memory"), random.Random(size).randbytes(size)
    env, top = store.env, encrypting(store, "memory")
    env.write_bytes(f"{top}/f", content)
    assert env.read_bytes(f"{top}/f") == content and env.stat(f"{top}/f").length == size
    stored = env.read_bytes(store.uri("f"))
    assert size < 8 or content[:8] not in stored
    for damaged in (stored[:-1], stored[: 16 + 65552] if size > 65536 else stored[:16]):
        env.write_bytes(store.uri("f"), damaged)
        with pytest.raises(tfvfs.DataLossError):
            env.read_bytes(f"{top}/f")


def test_it_has_the_users_options_one_cache_and_one_retry(s3):
    env, top = s3.env, encrypting(s3)
    env.write_bytes(f"{top}/f", content := bytes(200_000))
    s3.proxy.requests.clear()
    assert env.read_bytes(f"{top}/f") == env.read_bytes(f"{top}/f") == content
    assert (
        len(s3.proxy.requests) == 2 and env.stats()["schemes"]["encrypted"]["bytes_read"] == 200_000
    )
    env.set_configuration("encrypted", "retry_budget", 0)
    s3.proxy.requests.clear()
    s3.proxy.inject(lambda request: True, status=503, code="SlowDown")
    with pytest.raises(tfvfs.UnavailableError):
        env.read_bytes(f"{top}/f")
    assert len(s3.proxy.requests) == 1


def test_a_driver_that_wraps_itself_is_refused(new_store):
    store = new_store("memory")
    with pytest.raises(tfvfs.FailedPreconditionError, match="wraps itself"):
        store.env.stat(encrypting(store, "encrypted"))
