import json
import os
import random
import threading
import tracemalloc

import pytest

import tfvfs

MIB = 1 << 20


def test_the_endpoint_and_credentials_come_from_the_environment(s3, monkeypatch, tmp_path):
    (tmp_path / "credentials").write_text(
        "[team]\naws_access_key_id = from-profile\naws_secret_access_key = dummy\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    s3.put("f", b"data")
    assert tfvfs.Env().read_bytes(s3.uri("f")) == b"data"
    assert "Credential=from-profile/" in s3.proxy.requests[0].headers["authorization"]


def test_another_env_does_not_parse_botocores_data_again(s3, monkeypatch):
    s3.put("f", b"data")
    loaded = []
    monkeypatch.setattr("botocore.loaders.JSONFileLoader.load_file", loaded.append)
    assert s3.new_env().read_bytes(s3.uri("f")) == b"data"
    assert loaded == []


@pytest.mark.slow
def test_anonymous_access_reads_a_public_object_and_no_other(new_store):
    store = new_store("minio")
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": ["*"]},
        "Action": ["s3:GetObject"],
        "Resource": [f"arn:aws:s3:::{store.bucket}/root/public"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    store.client.put_bucket_policy(Bucket=store.bucket, Policy=policy)
    store.put("public", b"data")
    store.put("private", b"data")
    env = store.new_env(anonymous=True)
    assert env.read_bytes(store.uri("public")) == b"data"
    with pytest.raises(tfvfs.PermissionDeniedError):
        env.read_bytes(store.uri("private"))


def test_by_default_parents_need_not_exist_and_a_prefix_is_a_directory(any_s3):
    env = any_s3.env
    env.write_bytes(any_s3.uri("a/b/f"), b"x")
    assert env.is_directory(any_s3.uri("a/b/")) and env.get_children(any_s3.uri("a")) == ["b"]
    with pytest.raises(IsADirectoryError):
        env.write_bytes(any_s3.uri("a"), b"x")
    env.create_dir(any_s3.uri("empty"))
    assert any_s3.keys() == ["a/b/f", "empty/"]


def test_strict_mode_needs_the_parent(any_s3):
    any_s3.env.set_configuration("s3", "strict", True)
    with pytest.raises(tfvfs.NotFoundError, match="create that first"):
        any_s3.env.write_bytes(any_s3.uri("a/f"), b"x")


def test_buckets_are_neither_made_nor_deleted(any_s3):
    env, bucket = any_s3.env, f"s3://{any_s3.bucket}"
    assert env.is_directory(bucket) and env.get_children(bucket + "/") == ["root"]
    assert not env.path_exists("s3://no-such-bucket")
    for call in (env.read_bytes, env.delete_recursively, env.delete_dir, env.new_writable_file):
        with pytest.raises(tfvfs.FailedPreconditionError):
            call(bucket)
    for uri in ("s3://no-such-bucket", "s3://no-such-bucket/a/b"):
        for call in (env.recursively_create_dir, env.create_dir, env.new_writable_file):
            with pytest.raises(tfvfs.NotFoundError, match="bucket"):
                call(uri)
    with pytest.raises(tfvfs.InvalidArgumentError, match="no bucket"):
        env.stat("s3:///key")


def test_odd_keys_neither_break_a_listing_nor_survive_deletion(s3):
    for name in ("d//x", "d/e//", "d/f/", "d/../up", "d/./here", "d/ctl\x01", "d-sibling"):
        s3.put(name, name.encode())
    assert s3.env.get_children(s3.uri("d")) == [".", "..", "ctl\x01", "e", "f"]
    assert s3.env.read_bytes(s3.uri("d/../up")) == b"d/../up"
    assert s3.env.read_bytes(s3.uri("d//x")) == b"d//x"
    s3.env.delete_recursively(s3.uri("d"))
    assert s3.keys() == ["d-sibling"]


@pytest.mark.slow
def test_a_large_write_is_parallel_parts_in_bounded_memory(new_store):
    store = new_store("minio")
    piece = random.Random(0).randbytes(MIB)
    tracemalloc.start()
    with store.env.open(store.uri("big"), "wb") as file:
        for _ in range(200):
            file.write(bytearray(piece))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 112 * MIB
    assert store.env.stat(store.uri("big")).signature.endswith('-25"')
    assert store.get("big") == piece * 200


def test_parts_are_uploaded_at_the_same_time(s3):
    together = threading.Barrier(3, timeout=60)
    s3.proxy.inject("partNumber", times=3, before=lambda request: together.wait())
    s3.env.write_bytes(s3.uri("big"), bytes(20 * MIB))
    assert not together.broken and s3.get("big") == bytes(20 * MIB)


def test_abort_leaves_no_upload_and_no_object(any_s3):
    file = any_s3.env.new_writable_file(any_s3.uri("big"))
    file.append(bytes(20 * MIB))
    assert len(any_s3.uploads()) == 1
    file.abort()
    assert any_s3.uploads() == [] and any_s3.keys() == []


def test_copies_renames_and_large_appends_move_no_data(any_s3):
    data = random.Random(0).randbytes(6 * MIB)
    any_s3.put("a", data, ContentType="text/csv")
    any_s3.env.copy_file(any_s3.uri("a"), any_s3.uri("b"))
    any_s3.env.rename_file(any_s3.uri("b"), any_s3.uri("c"))
    with any_s3.env.open(any_s3.uri("c"), "ab") as file:
        file.write(b"more")
    assert any_s3.proxy.bytes_out < 20_000
    assert any_s3.keys() == ["a", "c"] and any_s3.get("c") == data + b"more"
    head = any_s3.client.head_object(Bucket=any_s3.bucket, Key="root/c")
    assert head["ContentType"] == "text/csv"


def test_a_rename_keeps_a_source_that_changed_after_the_copy(any_s3):
    any_s3.put("source", b"old")
    any_s3.proxy.inject("PUT .*target", after=lambda _: any_s3.put("source", b"new"))
    with pytest.raises(tfvfs.AbortedError):
        any_s3.env.rename_file(any_s3.uri("source"), any_s3.uri("target"))
    assert any_s3.get("source") == b"new"


@pytest.mark.slow
def test_small_and_large_writes_work_where_botocore_signs_with_awscrt(new_store, monkeypatch):
    monkeypatch.setenv("BOTO_DISABLE_CRT", "false")
    store = new_store("minio")
    result = store.run("""
        import botocore.compat
        for size in (0, 5, 9 << 20):
            env.write_bytes(f"{root}/d/{size}", bytes(size))
            assert env.read_bytes(f"{root}/d/{size}") == bytes(size)
        env.delete_recursively(f"{root}/d")
        print(botocore.compat.HAS_CRT)
    """)
    assert result.stdout == "True\n" and store.keys() == [], result.stderr


def test_the_tests_sign_in_the_way_that_the_run_asked_for():
    """botocore decides as it is imported, which must not be before the environment is set."""
    import botocore.compat

    assert (os.environ["BOTO_DISABLE_CRT"] == "false") == botocore.compat.HAS_CRT


def test_a_password_in_the_place_of_a_bucket_stays_out_of_the_error(s3):
    with pytest.raises(tfvfs.InvalidArgumentError) as refusal:
        s3.env.read_bytes("s3://ann:hunter2@bucket/key")
    assert "hunter2" not in str(refusal.value)
