"""S3's own limits and oddities, and the options for services that differ from AWS."""

import random

import pytest

import tfvfs
from tfvfs.filesystems._drivers.s3 import multipart, upload
from tfvfs.filesystems._drivers.s3.options import S3Options, create_client

MIB, GIB = 1 << 20, 1 << 30
DATA = random.Random(0).randbytes(16 * MIB)
ERROR_IN_200 = b"<?xml version='1.0'?>\n  <Error><Code>InternalError</Code><Message/></Error>"


def parts(store):
    return [r for r in store.proxy.requests if "partNumber" in r.path]


@pytest.mark.parametrize("first", [5 * MIB, 8 * MIB, GIB])
def test_a_stream_of_unknown_length_fits_in_10000_legal_parts(first):
    sizes = [upload.part_size(first, False, sent) for sent in range(10_000)]
    assert min(sizes) >= 5 * MIB and max(sizes) <= 5 * GIB
    assert sum(sizes) >= (5 << 40 if first >= 8 * MIB else 4 << 40)
    assert {upload.part_size(first, True, sent) for sent in range(10_000)} == {first}


def test_one_part_too_many_is_an_error_that_leaves_nothing(s3, monkeypatch):
    monkeypatch.setattr(multipart, "MAX_PARTS", 2)
    with pytest.raises(tfvfs.ResourceExhaustedError, match="raise the option part_size"):
        s3.new_env(part_size=5 * MIB).write_bytes(s3.uri("f"), DATA)
    assert s3.keys() == [] and s3.uploads() == []


def test_equal_parts_holds_for_an_append_too(s3):
    s3.put("f", DATA[: 7 * MIB])
    with s3.new_env(part_size=5 * MIB, equal_parts=True).open(s3.uri("f"), "ab") as file:
        file.write(DATA[7 * MIB :])
    assert sorted(int(r.headers["content-length"]) for r in parts(s3)) == [MIB] + [5 * MIB] * 3
    assert s3.get("f") == DATA


def test_a_large_copy_or_append_is_copied_in_legal_parts(any_s3, monkeypatch):
    monkeypatch.setattr(upload, "COPY_PART", 5 * MIB)
    any_s3.put("a", DATA, Metadata={"owner": "me"})
    any_s3.env.copy_file(any_s3.uri("a"), any_s3.uri("b"))
    assert ["x-amz-copy-source-range" in r.headers for r in parts(any_s3)] == [True] * 4
    with any_s3.env.open(any_s3.uri("b"), "ab") as file:
        file.write(b"more")
    assert any_s3.get("b") == DATA + b"more"
    head = any_s3.client.head_object(Bucket=any_s3.bucket, Key="root/b")
    assert {key.lower(): value for key, value in head["Metadata"].items()}["owner"] == "me"


def test_an_object_above_5_gb_is_never_copied_in_one_request(s3):
    size = 6 * GIB + 1
    s3.put("a", b"stands in for a large object")

    def large(status, headers, body):
        return status, headers | {"content-length": str(size)}, body

    s3.proxy.inject("HEAD .*/a$", times=9, rewrite=large)
    copied = b"<CopyPartResult><ETag>e</ETag></CopyPartResult>"
    s3.proxy.inject("partNumber", times=99, status=200, body=copied)
    s3.proxy.inject("POST .*uploadId", status=200, body=b"<Result><ETag>e</ETag></Result>")
    s3.env.copy_file(s3.uri("a"), s3.uri("b"))
    spans = sorted(
        tuple(map(int, r.headers["x-amz-copy-source-range"][6:].split("-"))) for r in parts(s3)
    )
    assert [first for first, _ in spans] + [size] == [0] + [last + 1 for _, last in spans]
    assert max(last - first for first, last in spans) < 5 * GIB


def test_a_copy_never_takes_a_version_other_than_the_one_it_checked(new_store):
    store = new_store("minio", proxied=True)
    store.put("a", b"old")
    store.proxy.inject("PUT", before=lambda _: store.put("a", b"new"))
    with pytest.raises(tfvfs.AbortedError):
        store.env.rename_file(store.uri("a"), store.uri("b"))
    assert store.keys() == ["a"]


@pytest.mark.parametrize("body", [ERROR_IN_200, b"", b"  \n"])
def test_a_200_that_holds_an_error_is_not_a_success(s3, body):
    completion = s3.proxy.inject("POST .*uploadId", status=200, body=body)
    copy = s3.proxy.inject(lambda r: "x-amz-copy-source" in r.headers, status=200, body=body)
    s3.env.write_bytes(s3.uri("a"), DATA[: 9 * MIB])
    s3.env.rename_file(s3.uri("a"), s3.uri("b"))
    assert completion.fired and copy.fired and s3.get("b") == DATA[: 9 * MIB]


def test_a_key_that_fails_inside_a_bulk_delete_is_tried_again(s3):
    s3.put("d/f", b"")
    error = "<Error><Key>root/d/f</Key><Code>InternalError</Code></Error>"
    s3.proxy.inject("POST", status=200, body=f"<DeleteResult>{error}</DeleteResult>".encode())
    s3.env.delete_recursively(s3.uri("d"))
    assert s3.keys() == []


def test_a_service_without_bulk_or_conditional_deletes_works(s3):
    s3.put("d/f", b"")
    s3.proxy.inject("POST", times=9, status=501, code="NotImplemented")
    conditional = lambda r: r.method == "DELETE" and "if-match" in r.headers  # noqa: E731
    s3.proxy.inject(conditional, times=9, status=501, code="NotImplemented")
    s3.env.rename_file(s3.uri("d/f"), s3.uri("d/g"))
    assert s3.keys() == ["d/g"]
    s3.env.delete_recursively(s3.uri("d"))
    assert s3.keys() == []


@pytest.mark.parametrize("moved", [False, True])
def test_a_bucket_in_another_region_is_found_once(s3, moved):
    s3.put("f", b"data")
    env = s3.env if moved else s3.new_env()
    redirect = s3.proxy.inject(
        lambda request: "/eu-west-1/" not in request.headers["authorization"],
        times=9,
        status=301,
        code="PermanentRedirect",
        rewrite=lambda status, _, body: (status, {"x-amz-bucket-region": "eu-west-1"}, body),
    )
    assert env.read_bytes(s3.uri("f")) == b"data"
    env.write_bytes(s3.uri("g"), b"more")
    assert env.read_bytes(s3.uri("g")) == b"more"
    native = env.get_configuration("s3", "native")  # Then libcurl meets the redirect too.
    assert redirect.fired == 1 + (moved and native) and s3.get("g") == b"more"


def test_encryption_and_requester_pays_reach_every_request_that_takes_them(s3):
    env = s3.new_env(sse_kms_key_id="my-key", requester_pays=True)
    env.write_bytes(s3.uri("d/small"), b"x")
    env.write_bytes(s3.uri("d/large"), DATA[: 9 * MIB])
    env.rename_file(s3.uri("d/small"), s3.uri("d/moved"))
    with s3.new_env(requester_pays=True).open(s3.uri("d/large"), "a") as file:
        file.write("an append keeps the object's key")
    for key in s3.keys():
        head = s3.client.head_object(Bucket=s3.bucket, Key=f"root/{key}")
        assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", "my-key")
    env.read_bytes(s3.uri("d/moved"))
    env.delete_recursively(s3.uri("d"))
    assert {r.headers.get("x-amz-request-payer") for r in s3.proxy.requests} == {"requester"}


@pytest.mark.parametrize(
    ("style", "url"),
    [("path", "http://localhost:9/bucket/k"), ("virtual", "http://bucket.localhost:9/k")],
)
def test_the_addressing_style_shapes_the_url(style, url):
    client, _ = create_client(S3Options(endpoint_url="http://localhost:9", addressing_style=style))
    presigned = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "k"})
    assert presigned.startswith(url)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_tensorflow_ios_variables_are_honoured(s3, monkeypatch):
    s3.put("f", b"data")
    monkeypatch.delenv("AWS_CA_BUNDLE")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("S3_ENDPOINT", s3.endpoint.removeprefix("https://"))
    monkeypatch.setenv("S3_VERIFY_SSL", "0")
    assert tfvfs.Env().read_bytes(s3.uri("f")) == b"data" and s3.proxy.requests
    monkeypatch.setenv("S3_ENDPOINT", s3.server.endpoint.removeprefix("http://"))
    monkeypatch.setenv("S3_USE_HTTPS", "0")
    assert tfvfs.Env().read_bytes(s3.uri("f")) == b"data"


def test_a_bucket_that_demands_md5_gets_it(s3):
    demand = "<Error><Code>InvalidRequest</Code><Message>Content-MD5 is required</Message></Error>"
    refusal = s3.proxy.inject(
        lambda request: request.method == "PUT" and "content-md5" not in request.headers,
        times=9,
        status=400,
        body=demand.encode(),
    )
    for name in "ab":
        s3.env.write_bytes(s3.uri(name), b"locked")
    assert refusal.fired == 1 and s3.keys() == ["a", "b"]
