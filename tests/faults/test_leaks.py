"""What one client has cached or encrypted does not reach another."""

import base64
import json
import os

import pytest

import tfvfs
from tests import servers
from tests.stores import S3Store

MIB = 1 << 20


def allow_anybody(store, *readable):
    bucket = f"arn:aws:s3:::{store.bucket}"
    rules = [("s3:ListBucket", bucket), *(("s3:GetObject", f"{bucket}/root/{n}") for n in readable)]
    statements = [
        {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": [action], "Resource": [where]}
        for action, where in rules
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    store.client.put_bucket_policy(Bucket=store.bucket, Policy=policy)


def by_local_path(env, uri):
    with tfvfs.local_path(uri, env=env) as path:
        return os.listdir(path)


DOORS = {
    "FileSet": lambda env, uri: list(tfvfs.FileSet(uri, env=env)),
    "local_path": by_local_path,
    "sync": lambda env, uri: env.sync(uri, f"memory://{os.urandom(8).hex()}"),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("size", [10, MIB])
def test_a_role_gets_from_the_disk_only_what_it_may_read(new_store, tmp_path, door, size):
    store, read = new_store("minio"), DOORS[door]
    for name in ("a/open", "b/secret"):
        store.put(name, bytes(size))

    def client(**options):
        return store.new_env(tfvfs.CacheConfig(disk_dir=tmp_path), **options)

    read(client(), store.root)
    for readable in ((), ("a/*",)):
        allow_anybody(store, *readable)
        with pytest.raises(tfvfs.PermissionDeniedError):
            read(client(anonymous=True), store.root)
    allow_anybody(store, "*")
    assert read(client(anonymous=True), store.root)
    allow_anybody(store)
    with pytest.raises(tfvfs.PermissionDeniedError):
        read(client(anonymous=True), store.root)


@pytest.fixture(scope="module")
def encrypting(minio, server_folder):
    key = "team:" + base64.b64encode(bytes(range(32))).decode()
    with servers.minio_server(server_folder(), MINIO_KMS_SECRET_KEY=key) as server:
        yield server


@pytest.mark.parametrize("size", [10, 6 * MIB])
@pytest.mark.parametrize("encryption", ["AES256", "aws:kms"])
def test_a_rename_a_copy_and_an_append_keep_what_the_object_has(encrypting, size, encryption):
    kept = {"ServerSideEncryption": encryption, "StorageClass": "REDUCED_REDUNDANCY"}
    kept |= {"ContentType": "text/csv", "CacheControl": "no-store"}
    store = S3Store(encrypting)
    key = {"SSEKMSKeyId": "team"} if encryption == "aws:kms" else {}
    store.put("d/a", bytes(size), **kept, **key, Metadata={"owner": "ann"}, Tagging="team=ml")
    store.env.rename_file(store.uri("d/a"), store.uri("d/b"))
    store.new_env().rename_dir(store.uri("d"), store.uri("e"))
    with store.env.open(store.uri("e/b"), "ab") as file:
        file.write(b"more")
    store.env.copy_file(store.uri("e/b"), store.uri("c"))
    name = {"Bucket": store.bucket, "Key": "root/c"}
    found = store.client.head_object(**name)
    assert {field: found.get(field) for field in kept} == kept
    assert {k.lower(): v for k, v in found["Metadata"].items()}["owner"] == "ann"
    assert store.client.get_object_tagging(**name)["TagSet"] == [{"Key": "team", "Value": "ml"}]
    assert store.new_env().read_bytes(store.uri("c")) == bytes(size) + b"more"


def test_a_secret_stays_out_of_an_error_that_another_env_has_worded():
    class Outer(tfvfs.Driver):
        def __init__(self, token):
            self.token = token

        def stat(self, path):
            return tfvfs.Env().stat(f"memory://{self.token}/{path}")

        def list(self, path, prefix):
            return []

        def read(self, path, offset, length, condition):
            return self.stat(path)

    env = tfvfs.Env(options={"outer": {"token": "open-sesame"}})
    env.register("outer", Outer)
    for call in (env.stat, env.read_bytes):
        with pytest.raises(tfvfs.NotFoundError) as caught:
            call("outer://x")
        assert "sesame" not in f"{caught.value} {caught.value.filename}"
