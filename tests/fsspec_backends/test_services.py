"""What GCS, Azure and web servers do that their emulators do not."""

import base64
import hashlib
import json
import random
import re
import subprocess
import sys
import urllib.parse

import pytest

import tfvfs
from tests import servers
from tests.fsspec_backends.backends import connection_string
from tests.fsspec_backends.test_faults import age, is_download, on
from tests.proxy import Fault

LARGE = random.Random(0).randbytes(9 << 20)


def as_json(value):
    return json.dumps(value).encode()


@on(["gs"])
def test_gcs_gets_json_for_a_rewrite_and_is_told_to_use_no_cache(site):
    site.put("f", b"content")
    site.env.rename_file(site.uri("f"), site.uri("g"))
    assert site.env.read_bytes(site.uri("g")) == b"content"
    assert site.env.read_bytes(site.uri("g")) == site.new_env().read_bytes(site.uri("g"))
    opens = [request.path for request in site.proxy.requests if is_download(request)]
    assert len(set(opens)) == len(opens) == 3
    (rewrite,) = [request for request in site.proxy.requests if "rewriteTo" in request.path]
    assert rewrite.headers["content-type"] == "application/json"
    assert {request.headers["cache-control"] for request in site.proxy.requests} == {"no-cache"}


@on(["gs"])
def test_a_rewrite_goes_on_by_its_token_and_may_be_silent_for_long(site):
    site.put("f", b"content")
    site.proxy.inject("rewriteTo", status=200, body=as_json({"rewriteToken": "half"}), delay=1.5)
    site.proxy.inject("rewriteTo", status=503)
    site.new_env(timeout=1).copy_file(site.uri("f"), site.uri("g"))
    steps = ["half" in request.path for request in site.proxy.requests if "rewrite" in request.path]
    assert steps == [False, True, True] and site.get("g") == b"content"


@on(["gs"])
def test_a_directory_with_no_marker_is_moved(site):
    site.put("d/sub/f", b"content")
    site.env.rename_dir(site.uri("d"), site.uri("e"))
    assert (site.names(), site.get("e/sub/f")) == (["e"], b"content")


@on(["gs"])
@pytest.mark.parametrize("status", [404, 410])
def test_an_upload_that_gcs_has_dropped_is_started_again(site, status):
    def choose(request):
        if request.method == "PUT" and not dropped:
            dropped.append(request)
            return Fault(status=status)
        return Fault(rewrite=rewrite)

    def rewrite(status, headers, body):
        if location := headers.get("location"):
            headers["location"] = location.replace(f":{site.backend.port}", f":{site.port}")
        return 201 if b'"generation"' in body and dropped else status, headers, body

    dropped, site.proxy.choose = [], choose
    site.env.write_bytes(site.uri("f"), LARGE)
    assert dropped and site.get("f") == LARGE
    assert sum(request.method == "POST" for request in site.proxy.requests) == 2


@on(["gs"])
def test_a_token_refresh_that_fails_for_a_moment_is_retried(site):
    from google.auth import credentials, exceptions

    class Flaky(credentials.Credentials):
        failures = 1

        def refresh(self, request):
            if self.failures:
                self.failures -= 1
                raise exceptions.RefreshError("the token server answered 503", retryable=True)
            self.token = "a token"

    site.put("f", b"content")
    assert site.new_env(token=Flaky()).read_bytes(site.uri("f")) == b"content"


@on(["gs"])
def test_a_denial_tells_if_gcsfs_fell_back_to_no_credentials(site, monkeypatch):
    from gcsfs.credentials import GoogleCredentials

    def another_project(self):
        raise ValueError("User-provided project does not match the google default project")

    for method in ("google_default", "cache", "cloud"):
        monkeypatch.setattr(GoogleCredentials, f"_connect_{method}", another_project)
    site.proxy.inject(status=403, times=99)
    with pytest.raises(tfvfs.PermissionDeniedError, match="was anonymous"):
        site.new_env(token=None).stat(site.uri("f"))
    with pytest.raises(tfvfs.PermissionDeniedError) as raised:
        site.env.stat(site.uri("f"))
    assert "anonymous" not in str(raised.value)


@on(["gs"])
@pytest.mark.parametrize("item", [{}, {"size": "1"}, {"size": "1", "generation": None}])
def test_a_gcs_reply_that_lacks_a_field_is_a_clear_error(site, item):
    site.proxy.inject(status=200, body=as_json(item))
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"reply has no (size|generation)"):
        site.env.stat(site.uri("f"))


@on(["gs"])
def test_the_first_use_of_gcs_may_be_a_save_at_exit(site):
    program = f"""if True:
        import atexit, tfvfs
        env = tfvfs.Env(options={{"gs": {site.backend.options()!r}}})
        atexit.register(env.write_bytes, {site.uri("f")!r}, b"content")
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    assert site.get("f") == b"content"


def azure_url(host, **options):
    """Where a request would go. It is stopped before it is sent."""

    from azure.storage.blob.aio import BlobClient

    async def properties(client, **rest):
        raise tfvfs.CancelledError(f"<{client.primary_hostname}>")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(tfvfs.StatusError) as raised:
        patch.setattr(BlobClient, "get_blob_properties", properties)
        with tfvfs.Env(options={"abfs": options or {"sas_token": "sig=dummy"}}) as env:
            env.stat(f"abfs://c@{host}/key")
    return str(raised.value)


@pytest.mark.parametrize(
    "host",
    [
        "acct.dfs.core.windows.net",
        "acct.dfs.core.usgovcloudapi.net",
        "acct.blob.core.chinacloudapi.cn",
        "onelake.dfs.fabric.microsoft.com",
    ],
)
def test_an_azure_request_goes_to_the_cloud_that_the_uri_names(host):
    assert f"<{host.replace('.dfs.', '.blob.')}>" in azure_url(host)


def test_azure_credentials_go_to_no_other_host_unless_an_option_says_so():
    assert "set the option account_host" in azure_url("acct.dfs.stack.test")
    stated = {"sas_token": "sig=dummy", "account_host": "acct.blob.stack.test"}
    assert "<acct.blob.stack.test>" in azure_url("acct.dfs.stack.test", **stated)
    public = "AccountName=acct;AccountKey=a2V5;EndpointSuffix=core.windows.net"
    refusal = azure_url("acct.dfs.core.usgovcloudapi.net", connection_string=public)
    assert "for another account" in refusal


@on(["abfs"])
@pytest.mark.parametrize("block_id", [b"00000001", bytes(range(200, 216))])
def test_a_large_write_gets_past_another_tools_unfinished_blocks(site, block_id):
    from azure.storage.blob import BlobClient

    name = site.uri("f").removeprefix("abfs://bucket/")
    text = connection_string(site.backend.port)
    with BlobClient.from_connection_string(text, "bucket", name) as theirs:
        theirs._client.block_blob.stage_block(base64.b64encode(block_id).decode(), 1, b"x")
    site.env.write_bytes(site.uri("f"), LARGE)
    assert site.get("f") == LARGE


@on(["abfs"])
def test_the_azure_sdk_does_not_ask_again_by_itself(site):
    site.put("f", bytes(1000))
    site.proxy.inject(is_download, cut_after=10, times=9)
    with pytest.raises(tfvfs.UnavailableError):
        site.new_env(retry_budget=0).read_bytes(site.uri("f"))
    assert sum(map(is_download, site.proxy.requests)) == 1


SIGNED = "/cdn?name=attachment%3B+filename%2A%3DUTF-8%27%27a.bin&Signature=a%2Fb%7Ec"


@pytest.mark.parametrize(
    ("location", "signed"), [(SIGNED, SIGNED), ("/a b\xc3\xa9", "/a%20b%C3%A9")]
)
def test_a_redirect_is_followed_as_it_is_spelt_where_that_is_legal(location, signed):

    class Site(servers.BareHandler):
        def do_GET(self):
            if self.path == "/file":
                return self.answer(302, b"", Location=location)
            return self.answer(200 if self.path == signed else 403, b"data")

    with servers.bare_server(Site) as port, tfvfs.Env() as env:
        assert env.read_bytes(f"http://127.0.0.1:{port}/file") == b"data"


@on(["http", "gs"])
def test_the_proxy_variables_apply(site, monkeypatch):
    class Blocking(servers.BareHandler):
        def do_GET(self):
            self.answer(403, b"")

    site.put("f", b"content")
    age(site, "f")
    with servers.bare_server(Blocking) as port:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        assert site.env.read_bytes(site.uri("f")) == b"content"  # no_proxy names loopback.
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name)
        for look in (site.env.read_bytes, site.env.get_children):
            with pytest.raises(tfvfs.PermissionDeniedError):
                look(site.uri("f"))


@on(["gs"])
def test_gcs_is_told_all_that_an_appended_or_renamed_object_had(site):
    key = "projects/p/locations/l/keyRings/r/cryptoKeys/team"
    kept = {"contentType": "text/csv", "storageClass": "NEARLINE", "cacheControl": "no-store"}

    def described(status, headers, body):
        if status == 200:
            more = {"kmsKeyName": f"{key}/cryptoKeyVersions/3", "metadata": {"owner": "ann"}}
            body = as_json(json.loads(body) | kept | more)
        return status, headers, body

    site.put("f", b"1")
    site.proxy.inject("^GET /storage.*/o/", rewrite=described, times=99)
    with site.env.open(site.uri("f"), "ab") as file:
        for line in (b"2", b"3"):
            file.write(line)
            file.flush()
    site.env.rename_file(site.uri("f"), site.uri("g"))
    changes = [request for request in site.proxy.requests if request.method == "POST"]
    assert len(changes) == 3 and site.get("g") == b"123"
    for request in changes:
        assert re.search(f"msKeyName={key}(&|$)", urllib.parse.unquote(request.path))
        assert all(text.encode() in request.body for text in (*kept.values(), "ann"))


@on(["abfs"])
@pytest.mark.parametrize("more", [b"more", LARGE], ids=["small", "large"])
def test_an_appended_and_renamed_blob_keeps_what_it_had(site, more):
    from azure.storage.blob import ContainerClient, ContentSettings, StandardBlobTier

    folder = site.direct.rpartition("/")[2]
    text = connection_string(site.backend.port)
    with ContainerClient.from_connection_string(text, "bucket") as container:
        settings = {"content_settings": ContentSettings("text/csv"), "metadata": {"owner": "ann"}}
        container.upload_blob(
            f"{folder}/f", b"1", standard_blob_tier=StandardBlobTier.COOL, **settings
        )
        with site.env.open(site.uri("f"), "ab") as file:
            file.write(more)
        site.env.rename_file(site.uri("f"), site.uri("g"))
        found = container.get_blob_client(f"{folder}/g").get_blob_properties()
    assert (found.content_settings.content_type, found.blob_tier) == ("text/csv", "Cool")
    assert found.metadata["owner"] == "ann" and site.get("g") == b"1" + more


@on(["gs", "abfs", "http"])
@pytest.mark.parametrize("size", [100, 1 << 20])
def test_a_download_is_checked_against_the_checksum_that_the_server_gives(site, size):
    def damaged(status, headers, body):
        md5 = base64.b64encode(hashlib.md5(LARGE[:size]).digest()).decode()
        name = {"gs": "x-goog-hash", "http": "digest", "abfs": "ignored"}[site.backend.scheme]
        return status, {**headers, name: f"md5={md5}"}, body[:-1] + bytes([body[-1] ^ flip])

    site.put("f", LARGE[:size])
    site.proxy.inject(is_download, rewrite=damaged, times=99)
    flip = 1
    with pytest.raises(tfvfs.DataLossError, match="checksum"):
        site.env.read_bytes(site.uri("f"))
    flip = 0
    assert site.env.read_bytes(site.uri("f")) == LARGE[:size]
