"""Bytes that change on a link without TLS, and ETags that say nothing about them."""

import dataclasses
import hashlib
import math
import os
import random

import pytest

import tfvfs
from tests.fakes import Cloud, Plain, serving
from tfvfs.filesystems import Chunk

MIB = 1 << 20
DATA = random.Random(0).randbytes(11 * MIB)


def flipped(status, headers, body):
    return status, headers, body[:-1] + bytes([body[-1] ^ 1]) if body and status < 300 else body


def is_download(request):
    return request.method == "GET" and "list-type" not in request.path


@pytest.fixture(params=[True, False], ids=["libcurl", "botocore"])
def plain(request, new_store):
    return new_store("minio", proxied=True, tls=False, native=request.param)


def put_in_parts(store, name, sizes):
    where = {"Bucket": store.bucket, "Key": f"root/{name}"}
    where["UploadId"] = store.client.create_multipart_upload(**where)["UploadId"]
    parts, at = [], 0
    for number, size in enumerate(sizes, 1):
        reply = store.client.upload_part(**where, PartNumber=number, Body=DATA[at : at + size])
        parts.append({"PartNumber": number, "ETag": reply["ETag"]})
        at += size
    store.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    return DATA[:at]


def streamed(env, uri):
    with env.open(uri, "rb") as file:
        return b"".join(iter(lambda: file.read(10_000), b""))


def by_local_path(env, uri):
    with tfvfs.local_path(uri, env=env) as path, open(path, "rb") as file:
        return file.read()


DOORS = [
    tfvfs.Env.read_bytes,
    streamed,
    by_local_path,
    lambda env, uri: tfvfs.FileSet(uri + "*", env=env)[0],
]


@pytest.mark.parametrize("parts", [[100], [200_000], [MIB], [8 * MIB, 9], [5 * MIB + 1] * 2 + [9]])
def test_a_damaged_download_is_never_given_or_kept(plain, tmp_path, parts):
    if len(parts) == 1:
        plain.put("f", data := DATA[: parts[0]])
    else:
        data = put_in_parts(plain, "f", parts)
    for number, read in enumerate(DOORS):
        env = plain.new_env(tfvfs.CacheConfig(disk_dir=tmp_path / str(number)))
        plain.proxy.inject(is_download, rewrite=flipped, times=math.inf)
        with pytest.raises(tfvfs.DataLossError, match="checksum"):
            read(env, plain.uri("f"))
        plain.proxy.reset()
        assert read(env, plain.uri("f")) == data


@pytest.mark.parametrize("size", [100, MIB])
def test_one_flipped_byte_costs_read_bytes_only_another_download(plain, size):
    plain.put("f", DATA[:size])
    fault = plain.proxy.inject(is_download, rewrite=flipped)
    assert plain.env.read_bytes(plain.uri("f")) == DATA[:size] and fault.fired


def test_a_move_keeps_its_source_after_a_bad_copy(plain, tmp_path):
    plain.put("d/f", DATA[:MIB])
    plain.proxy.inject(is_download, rewrite=flipped, times=math.inf)
    with pytest.raises(tfvfs.DataLossError):
        plain.env.rename_file(plain.uri("d/f"), tmp_path / "f")
    with pytest.raises(tfvfs.DataLossError):
        plain.env.rename_dir(plain.uri("d"), tmp_path / "d")
    assert plain.keys() == ["d/f"] and not (tmp_path / "f").exists()


def test_an_etag_that_is_no_checksum_refuses_nothing(plain):
    def encrypted(status, headers, body):
        if "etag" in headers:
            etag = f'"{hashlib.md5(b"other").hexdigest()}"'
            headers |= {"etag": etag, "x-amz-server-side-encryption": "aws:kms"}
        return status, headers, body

    uneven = put_in_parts(plain, "uneven", [6 * MIB, 5 * MIB - 9])
    assert plain.env.read_bytes(plain.uri("uneven")) == uneven
    plain.put("kms", b"content")
    plain.proxy.inject("kms", rewrite=encrypted, times=math.inf)
    assert plain.env.read_bytes(plain.uri("kms")) == b"content"


class Exposed(Plain):
    """The next ``flips`` transfers change a byte, and nothing shows that."""

    flips = 0

    def checks_transfers(self):
        return False

    def store_id(self):
        return str(id(self))

    def describe(self, data):
        return tfvfs.FileStatistics(len(data), signature=os.urandom(8).hex())

    def on_the_way(self, data):
        if data.startswith(b"good") and self.flips:
            self.flips -= 1
            return b"f" + data[1:]
        return data

    def read(self, path, offset, length, condition):
        return Chunk(self.on_the_way(super().read(path, offset, length, condition).data))

    def store(self, path, data, condition):
        return super().store(path, self.on_the_way(data), condition)


@pytest.mark.parametrize("upwards", [True, False])
@pytest.mark.parametrize("call", ["rename_file", "rename_dir", "sync"])
def test_what_no_checksum_covers_is_read_again(tmp_path, upwards, call):
    env = serving(store := Exposed())
    source, target = (f"{tmp_path}/d", "lab://d")[:: 1 if upwards else -1]
    env.create_dir(source)
    env.write_bytes(f"{source}/f", b"good")
    store.flips = 1
    if call == "sync":
        assert [serving(store).sync(source, target).copied for _ in "123"] == [["f"], ["f"], []]
        assert serving(store).read_bytes(f"{target}/f") == b"good"
        return
    with pytest.raises(tfvfs.DataLossError, match="the source stays"):
        getattr(env, call)(source + "/f" * (call == "rename_file"), target)
    assert serving(store).read_bytes(f"{source}/f") == b"good"


@pytest.mark.parametrize("etag", ['""', '"abc"', f'"{"0" * 32}-1"', f'"{"deadbeef" * 4}"'])
def test_an_empty_or_constant_etag_is_no_signature(s3, tmp_path, etag):
    def constant(status, headers, body):
        for line in body.split(b"<ETag>")[1:]:
            body = body.replace(line.partition(b"</ETag>")[0], etag.encode())
        return status, headers | ({"etag": etag} if "etag" in headers else {}), body

    def as_that_server(request):
        request.headers.pop("if-match", None)
        if request.headers.get("if-none-match") == etag:
            request.headers["if-none-match"] = s3.client.head_object(
                Bucket=s3.bucket, Key="root/f"
            )["ETag"]

    s3.proxy.inject(before=as_that_server, rewrite=constant, times=math.inf)
    cache = tfvfs.CacheConfig(disk_dir=tmp_path)
    env = s3.new_env(cache)
    for content in (b"one", b"two", b"longer than before", DATA[:MIB], DATA[-MIB:]):
        s3.put("f", content)
        assert env.read_bytes(s3.uri("f")) == s3.new_env(cache).read_bytes(s3.uri("f")) == content
    with env.open(s3.uri("f"), "ab") as file:
        file.write(b"more")
    env.rename_file(s3.uri("f"), s3.uri("g"))
    assert s3.get("g") == DATA[-MIB:] + b"more"


def test_not_modified_is_not_believed_of_a_file_with_another_time(s3):
    def later(status, headers, body):
        return status, {**headers, "last-modified": "Wed, 01 Jan 2048 00:00:00 GMT"}, body

    s3.put("f", b"one")
    assert s3.env.read_bytes(s3.uri("f")) == b"one"
    s3.put("f", b"two")
    s3.proxy.inject(lambda r: "if-none-match" in r.headers, status=304, rewrite=later)
    assert s3.env.read_bytes(s3.uri("f")) == b"two"


def test_a_damaged_copy_of_local_path_is_fetched_again(s3, tmp_path):
    s3.put("model/weights", DATA[:MIB])
    s3.put("model/config", b"{}")
    env = s3.new_env(tfvfs.CacheConfig(disk_dir=tmp_path))
    with tfvfs.local_path(s3.uri("model"), env=env) as path:
        before = os.stat(file := f"{path}/weights")
        os.chmod(file, 0o644)
        with open(file, "r+b") as damaged:
            damaged.write(b"flip")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with tfvfs.local_path(s3.uri("model"), env=env) as path, open(f"{path}/weights", "rb") as file:
        assert file.read() == DATA[:MIB]


def test_a_move_reads_again_what_no_checksum_has_confirmed(plain, tmp_path):
    data = put_in_parts(plain, "f", [5 * MIB, 5 * MIB + 1, 9])
    plain.proxy.inject(is_download, rewrite=flipped)
    with pytest.raises(tfvfs.DataLossError, match="the source stays"):
        plain.env.rename_file(plain.uri("f"), tmp_path / "f")
    plain.new_env().rename_file(plain.uri("f"), tmp_path / "f")
    assert (tmp_path / "f").read_bytes() == data


def test_an_etag_of_an_unknown_make_counts_together_with_the_time(tmp_path):
    class Gateway(Plain):
        when = 10**18

        def store_id(self):
            return "gateway"

        def stat(self, path):
            stat = super().stat(path)
            told = tfvfs.FileStatistics(stat.length, Gateway.when, signature='"always"')
            return stat if stat.is_directory else told

    env = tfvfs.Env(tfvfs.CacheConfig(disk_dir=tmp_path / "cache"))
    env.register("g", Gateway)
    env.create_dir("g://d")
    for content in (b"old", b"new"):
        env.new_client().write_bytes("g://d/f", content)
        Gateway.when += 10**12
        assert tfvfs.FileSet("g://d", env=env)[0] == by_local_path(env, "g://d/f") == content
        env.sync("g://d", tmp_path / "copy")
        assert (tmp_path / "copy/f").read_bytes() == content


@pytest.mark.parametrize("mishap", [None, "damaged", "ignored", "refused", "another server"])
def test_under_tls_a_part_has_a_crc_only_while_the_server_checks_it(new_store, mishap):
    store, crc = new_store("minio", proxied=True, tls=True, native=True), "x-amz-checksum-crc32c"

    def damage(request):
        request.body = b"?" + request.body[1:]

    def without(name):
        return lambda status, headers, body: (status, {**headers, name: "other"}, body)

    faults = {"damaged": {"before": damage}, "ignored": {"rewrite": without(crc)}}
    faults["refused"] = {"status": 501, "code": "NotImplemented"}
    if mishap in faults:
        store.proxy.inject(lambda request: crc in request.headers, times=9, **faults[mishap])
    elif mishap:
        store.proxy.inject(rewrite=without("server"), times=99)
    env = store.new_env(native=True, part_size=5 << 20)
    for content in (bytes([number]) * (11 << 20) for number in range(3)):
        store.proxy.requests.clear()
        env.write_bytes(store.uri("f"), content)
        assert store.get("f") == content
    parts = [one.headers for one in store.proxy.requests if "partNumber" in one.path]
    assert {crc in headers for headers in parts} == {mishap is None}
    assert all((one["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD") == (crc in one) for one in parts)


def test_a_move_keeps_its_source_if_the_copy_went_to_another_bucket():
    class Careless(Cloud):
        capabilities = dataclasses.replace(Cloud.capabilities, buckets=True)

        def copy(self, source, target, stat):
            return super().copy(source, f"a/{target.partition('/')[2]}", stat)

    env = serving(Careless())
    for name in ("a/f", "b/other"):
        env.write_bytes(f"lab://{name}", b"content")
    with pytest.raises(tfvfs.DataLossError, match="the source stays"):
        env.rename_file("lab://a/f", "lab://b/g")
    assert env.read_bytes("lab://a/f") == b"content"
