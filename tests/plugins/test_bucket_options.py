"""Options for one bucket, over those of its scheme."""

import pickle
import subprocess
import sys

import pytest

import tfvfs


@pytest.fixture
def two(new_store):
    """Two servers, and an Env whose scheme has an endpoint that is neither."""
    stores = new_store("moto"), new_store("minio")
    options = {f"s3://{store.bucket}": {"endpoint_url": store.endpoint} for store in stores}
    return *stores, tfvfs.Env(options={**options, "s3": {"retry_budget": 0, "timeout": 7}})


def test_each_bucket_goes_to_its_own_endpoint_at_every_door(two, tmp_path):
    first, second, env = two
    env.write_bytes(first.uri("d/f"), b"one")
    env.copy_file(first.uri("d/f"), second.uri("copy"))
    env.new_client().rename_dir(first.uri("d"), second.uri("moved"))
    tfvfs.save_checkpoint(first.uri("run/ckpt-1"), {"w": 3}, env=env)
    assert second.keys() == ["copy", "moved/", "moved/f"] and "d/f" not in first.keys()
    with tfvfs.local_path(second.uri("moved"), env=env) as path, open(f"{path}/f") as file:
        assert file.read() == "one"
    assert list(tfvfs.FileSet(second.uri("*/f"), env=env)) == [b"one"]
    assert env.store_id(first.root) != env.store_id(second.root) != env.store_id("s3")
    assert env.stats()["schemes"]["s3"]["bytes_written"] > 0
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read_bytes(sys.argv[1]))"
    command = [sys.executable, "-c", code, second.uri("copy")]
    assert subprocess.check_output(command, input=pickle.dumps(env), cwd=tmp_path) == b"b'one'\n"


def test_a_buckets_options_lie_over_the_schemes(two):
    first, second, env = two
    assert env.get_configuration(first.root, "timeout") == 7
    env.set_configuration(f"s3://{second.bucket}", "timeout", 9)
    env.set_configuration("s3", "timeout", 8)
    env.set_configuration("s3", "endpoint_url", "http://127.0.0.1:9")
    for one in (env, env.with_options("s3", strict=True)):
        timeouts = [
            one.get_configuration(uri, "timeout") for uri in ("s3", first.root, second.root)
        ]
        assert timeouts == [8, 8, 9] and one.is_directory(first.root)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"s3://a/prefix": {}}, "whole bucket"), ({"s3://a": {"endpoint": "x"}}, "no option")],
)
def test_options_that_cannot_apply_are_refused(options, cause):
    with pytest.raises(tfvfs.InvalidArgumentError, match=cause):
        tfvfs.Env(options=options)


def test_a_scheme_without_buckets_refuses_options_for_one():
    with pytest.raises(tfvfs.InvalidArgumentError, match="no buckets"):
        tfvfs.Env(options={"memory://a": {"strict": True}}).path_exists("memory://a/f")


@pytest.mark.parametrize(
    ("calls", "left"),
    [
        ({"profile": "p"}, {"profile": "p"}),
        ({"access_key_id": "k"}, {"access_key_id": "k", "secret_access_key": "old"}),
        ({"session_token": "t", "secret_access_key": "s", "access_key_id": "k"}, None),
        ({"access_key_id": "k", "secret_access_key": "s", "session_token": "t"}, None),
    ],
)
def test_a_login_that_is_set_replaces_the_one_that_the_env_was_made_with(calls, left):
    keys = ("access_key_id", "secret_access_key", "session_token")
    env = tfvfs.Env(options={"s3": dict.fromkeys(keys, "old")})
    for key, value in calls.items():
        env.set_configuration("s3", key, value)
    for one in (env, env.with_options("s3", timeout=1)):
        found = {key: one.get_configuration("s3", key) for key in (*keys, "profile")}
        assert {key: value for key, value in found.items() if value} == (left or calls)
