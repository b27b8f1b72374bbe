"""Other clients, bad networks and refusals, on each kind of server."""

import gzip
import logging
import os
import random
import subprocess
import sys
import textwrap

import pytest

import tfvfs
from tests.fsspec_backends.backends import LOGIN, connection_string
from tests.fsspec_backends.file_servers import PASSWORD
from tests.servers import free_port

WEB = ["gs", "abfs", "http"]
CLOUD = ["gs", "abfs"]
ALL = [*WEB, "ftp", "sftp"]
OLD, NEW = (random.Random(seed).randbytes(600_000) for seed in (1, 2))


def on(kinds):
    return pytest.mark.parametrize("site", kinds, indirect=True)


def is_download(request):
    return request.method == "GET" and bool({"range", "x-ms-range"} & request.headers.keys())


def is_upload(request):
    return request.method in ("PUT", "POST")


def age(site, name):
    if site.backend.folder:
        os.utime(f"{site.direct}/{name}", (1e9, 1e9))


@on([*ALL, "gs-stock"])
def test_a_replacement_of_the_same_size_is_seen_also_after_a_listing(site):
    site.put("f", OLD)
    age(site, "f")
    assert site.env.read_bytes(site.uri("f")) == OLD
    for data in (NEW, OLD, NEW):
        assert site.env.get_children(site.root) == ["f"]
        site.put("f", data)
        assert site.env.read_bytes(site.uri("f")) == data


@on([*ALL, "gs-stock"])
def test_a_replacement_in_the_middle_of_a_read_aborts_it(site):
    site.put("f", OLD)
    age(site, "f")
    with site.env.new_random_access_file(site.uri("f")) as file:
        assert file.read(0, 10) == OLD[:10]
        site.put("f", NEW)
        with pytest.raises(tfvfs.AbortedError):
            file.read(500_000, 10)


@on(ALL)
def test_a_file_is_seen_once_created_and_followed_as_it_grows(site):
    assert not site.env.path_exists(site.uri("log"))
    site.put("log", b"one\n")
    with site.env.open(site.uri("log"), "rb", follow=True) as log:
        assert log.read() == b"one\n"
        site.put("log", b"one\ntwo\n")
        assert log.read() == b"two\n"


@on(WEB)
def test_a_small_file_costs_one_request_and_no_bytes_once_cached(site):
    site.put("f", b"content")
    age(site, "f")
    assert [site.env.read_bytes(site.uri("f")) for _ in range(2)] == [b"content"] * 2
    assert [request.status for request in site.proxy.requests] == [206, 304]


@on(WEB)
def test_a_cut_reply_is_completed(site):
    site.put("f", OLD)
    cut = site.proxy.inject(is_download, cut_after=100_000)
    assert site.env.read_bytes(site.uri("f")) == OLD
    assert cut.fired


@on(WEB)
def test_a_cut_reply_is_never_completed_from_another_version(site):
    site.put("f", OLD)
    age(site, "f")
    with site.env.open(site.uri("f"), "rb") as file:
        site.proxy.inject(is_download, cut_after=100_000, after=lambda _: site.put("f", NEW))
        with pytest.raises(tfvfs.AbortedError):
            file.read()


@on(WEB)
def test_a_server_that_stalls_meets_the_deadline(site):
    site.put("f", b"content")
    site.proxy.inject(is_download, delay=60, times=9)
    with pytest.raises(tfvfs.DeadlineExceededError):
        site.new_env(timeout=0.2, retry_budget=0).read_bytes(site.uri("f"))


@on(WEB)
def test_server_errors_are_retried_by_one_layer_only(site):
    site.put("f", b"content")
    for status in (503, 429, 500):
        site.proxy.inject(status=status)
    assert site.env.read_bytes(site.uri("f")) == b"content"
    site.proxy.reset()
    site.proxy.inject(status=503, times=9)
    with pytest.raises(tfvfs.UnavailableError):
        site.new_env(retry_budget=0).path_exists(site.uri("f"))
    assert len(site.proxy.requests) == 1


def ways_to_look(env, root):
    yield lambda: env.path_exists(f"{root}/f")
    yield lambda: env.read_bytes(f"{root}/f")
    yield lambda: env.get_children(root)
    yield lambda: env.get_matching_paths(f"{root}/*")


@pytest.mark.parametrize("kind", ALL)
def test_a_dead_endpoint_is_unavailable_and_never_missing(backend, kind):
    server, port = backend(kind), free_port()
    for look in ways_to_look(server.env(port, retry_budget=0), server.root(port) + "/d"):
        with pytest.raises(tfvfs.UnavailableError):
            look()


@on(WEB)
@pytest.mark.parametrize(
    ("status", "error"), [(401, tfvfs.UnauthenticatedError), (403, tfvfs.PermissionDeniedError)]
)
def test_a_refusal_is_never_missing(site, status, error):
    site.proxy.inject(status=status, code="Refused", times=99)
    for look in ways_to_look(site.env, site.root):
        with pytest.raises(error):
            look()


@on(["abfs"])
def test_a_wrong_azure_key_is_never_missing(site):
    env = site.new_env(connection_string=connection_string(site.port, "d3Jvbmc="))
    for look in ways_to_look(env, site.root):
        with pytest.raises(PermissionError):
            look()


@on(["ftp", "sftp"])
def test_a_wrong_password_is_unauthenticated_and_not_shown(site):
    for look in ways_to_look(site.env, site.root.replace(LOGIN, "user:incorrect")):
        with pytest.raises(tfvfs.UnauthenticatedError) as caught:
            look()
        assert "user:incorrect" not in str(caught.value)


@on(["ftp"])
def test_a_message_that_quotes_a_parent_leaves_the_password_out(site):
    with pytest.raises(tfvfs.NotFoundError, match="its directory") as caught:
        site.env.write_bytes(site.uri("missing/f"), b"")
    assert LOGIN not in str(caught.value)


@on(["ftp"])
def test_an_ftp_folder_that_may_not_be_listed_is_not_empty(site):
    site.put("f", b"content")
    for look in ways_to_look(site.env, site.root.replace("user:", "blind:")):
        with pytest.raises(tfvfs.PermissionDeniedError):
            look()


@on(["ftp", "sftp"])
def test_a_login_may_come_from_options(site):
    site.put("f", b"content")
    env = site.new_env(host="127.0.0.1", port=str(site.port), username="user", password=PASSWORD)
    folder = site.root.rpartition("/")[2]
    assert env.read_bytes(f"{site.backend.scheme}:///{folder}/f") == b"content"


@on(["ftp", "sftp"])
def test_a_rename_between_two_spellings_of_a_host_loses_nothing(site):
    site.put("f", b"content")
    with pytest.raises(tfvfs.FailedPreconditionError, match="two spellings"):
        site.env.rename_file(site.uri("f"), site.uri("f").replace("127.0.0.1", "localhost"))
    assert site.names() == ["f"]
    assert site.get("f") == b"content"


@on(["sftp"])
def test_sftp_keeps_permissions_and_deletes_nothing_through_a_link(site):
    os.mkdir(f"{site.direct}/kept")
    os.mkdir(f"{site.direct}/doomed")
    site.put("kept/f", b"old")
    os.chmod(f"{site.direct}/kept/f", 0o600)
    site.env.write_bytes(site.uri("kept/f"), b"new")
    assert os.stat(f"{site.direct}/kept/f").st_mode & 0o777 == 0o600
    os.symlink("kept", f"{site.direct}/link")
    os.symlink("../kept", f"{site.direct}/doomed/link")
    site.env.delete_recursively(site.uri("link"))
    site.env.delete_recursively(site.uri("doomed"))
    assert site.names() == ["kept"]
    assert site.get("kept/f") == b"new"


# HTTP.


@on(["http"])
def test_a_server_that_ignores_range_still_gives_the_right_bytes(site):
    site.put("f", OLD)
    site.proxy.inject(before=lambda request: request.headers.pop("range", None), times=99)
    with site.env.new_random_access_file(site.uri("f")) as file:
        assert file.read(400_000, 1000) == OLD[400_000:401_000]
    assert site.env.read_bytes(site.uri("f")) == OLD
    assert {request.status for request in site.proxy.requests} <= {200, 304}


@on(WEB)
def test_a_content_encoding_is_not_undone(site):
    packed = gzip.compress(OLD)
    site.put("f", packed)

    def label(status, headers, body):
        return status, {**headers, "content-encoding": "gzip"}, body

    site.proxy.inject(is_download, rewrite=label, times=99)
    assert site.env.read_bytes(site.uri("f")) == packed


@on(["http"])
def test_a_url_goes_out_with_its_query_and_escapes_as_typed(site):
    site.put("a b#1", b"content")
    query = "?sig=a%2Fb%3D&path=x//../y/"
    assert site.env.read_bytes(site.uri(f"a%20b#1{query}")) == b"content"
    assert site.proxy.requests[0].path.endswith(f"/a%20b%231{query}")


@on(["http"])
def test_every_name_in_an_index_page_can_be_opened(site):
    names = ["a?b", "a%41", "100%", "a b", "é#"]
    for name in names:
        site.put(name, name.encode())
    found = [
        site.env.read_bytes(uri).decode() for uri in site.env.get_matching_paths(site.uri("*"))
    ]
    assert sorted(found) == sorted(names)


@on(["http"])
@pytest.mark.parametrize("etag", [None, 'W/"weak"', f'"{10**9:x}-7"', '"opaque"'])
@pytest.mark.parametrize(("second", "trusted"), [(41, False), (42, True)])
def test_an_mtime_counts_once_it_is_two_seconds_old_and_so_does_an_etag(
    site, etag, second, trusted
):
    site.put("f", b"content")
    age(site, "f")

    def rewrite(status, headers, body):
        del headers["etag"]
        headers["date"] = f"Sun, 09 Sep 2001 01:46:{second} GMT"
        return status, headers | ({"etag": etag} if etag else {}), body

    site.proxy.inject(rewrite=rewrite)
    assert (site.env.stat(site.uri("f")).signature is not None) == trusted


# Writing.


@on([*CLOUD, "ftp", "sftp"])
def test_a_writer_that_raises_or_is_dropped_leaves_the_old_content(site, caplog):
    site.put("f", b"old")
    with pytest.raises(KeyboardInterrupt), site.env.open(site.uri("f"), "wb") as file:
        file.write(NEW)
        raise KeyboardInterrupt
    with pytest.warns(ResourceWarning), caplog.at_level(logging.ERROR, "tfvfs"):
        site.env.open(site.uri("f"), "wb").write(NEW)
    assert (site.names(), site.get("f")) == (["f"], b"old")


@on(CLOUD)
def test_a_create_whose_reply_is_lost_finds_that_it_won(site):
    lost = site.proxy.inject(is_upload, lose_reply=True)
    with site.env.open(site.uri("f"), "xb") as file:
        file.write(b"ours")
    assert (lost.fired, site.get("f")) == (1, b"ours")


@on(CLOUD)
def test_a_create_that_is_overtaken_loses(site):
    site.proxy.inject(is_upload, before=lambda _: site.put("f", b"theirs"))
    with pytest.raises(tfvfs.AlreadyExistsError), site.env.open(site.uri("f"), "xb") as file:
        file.write(b"ours")
    assert site.get("f") == b"theirs"


@on(CLOUD)
def test_an_append_that_is_overtaken_is_aborted(site):
    site.put("f", b"start")
    site.proxy.inject(is_upload, before=lambda _: site.put("f", b"start theirs"))
    with pytest.raises(tfvfs.AbortedError), site.env.open(site.uri("f"), "ab") as file:
        file.write(b" ours")
    assert site.get("f") == b"start theirs"


@on(CLOUD)
def test_a_part_that_fails_is_sent_again(site):
    failure = site.proxy.inject("PUT", status=503, skip=1)
    site.env.write_bytes(site.uri("f"), OLD * 15)
    assert failure.fired
    assert site.get("f") == OLD * 15


@on(["gs"])
def test_a_gcs_listing_is_followed_past_an_empty_page(site):
    site.put("f", b"")
    site.proxy.inject(status=200, body=b'{"nextPageToken": "next"}')
    assert site.env.get_children(site.root) == ["f"]
    assert "pageToken=next" in site.proxy.requests[1].path


@on(["abfs"])
def test_an_azure_listing_is_followed_to_its_last_page(site, monkeypatch):
    from tfvfs.filesystems._drivers.azure import AzureDriver

    for name in ("a", "b/f", "c"):
        site.put(name, b"")
    listing = AzureDriver.list_objects
    monkeypatch.setattr(AzureDriver, "list_objects", lambda *given: listing(*given[:-1], 1))
    assert site.env.get_children(site.root) == ["a", "b", "c"]
    assert len(site.proxy.requests) >= 3


@on(["abfs"])
def test_an_azure_url_may_name_its_account(site):
    site.put("f", b"content")
    long = site.uri("f").replace("bucket", "bucket@account.dfs.core.windows.net")
    site.env.rename_file(long, site.uri("f"))
    assert site.env.read_bytes(long) == b"content"
    with pytest.raises(tfvfs.InvalidArgumentError, match="another account"):
        site.env.read_bytes(long.replace("@account", "@other"))


@on(["abfs"])
@pytest.mark.parametrize("name", ["d/../f", "./f", "d\\f"])
def test_a_name_that_azure_would_take_for_another_is_refused(site, name):
    with pytest.raises(tfvfs.InvalidArgumentError):
        site.env.write_bytes(site.uri(name), b"content")
    assert site.names() == []


# Processes.

FORK_AND_EXIT = """
    import atexit, os, sys, threading

    def save():
        if os.getpid() == parent and not env.capabilities(root).read_only:
            env.write_bytes(root + "/saved", b"at exit")

    atexit.register(save)  # First, so that it runs after every library's own handler.
    import tfvfs

    root, options, parent = sys.argv[1], eval(sys.argv[2]), os.getpid()
    env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=0), {root.partition(":")[0]: options})
    data = env.read_bytes(root + "/f")
    reader = env.new_random_access_file(root + "/f")
    done = threading.Event()

    def keep_reading():
        while not done.is_set():
            assert env.read_bytes(root + "/f") == data

    thread = threading.Thread(target=keep_reading)
    thread.start()
    if (child := os.fork()) == 0:
        assert reader.read(500_000, 100) == data[500_000:500_100]
        assert env.read_bytes(root + "/f") == data
        sys.exit()  # With its finalizers, which must leave the parent's connections alone.
    assert os.waitpid(child, 0)[1] == 0
    done.set()
    thread.join()
    assert reader.read(400_000, 100) == data[400_000:400_100]
    assert not env.stats()["schemes"][root.partition(":")[0]]["retries"]
"""


@on(ALL)
def test_parent_and_child_go_on_after_a_fork_and_exit_cleanly(site):
    site.put("f", OLD)
    age(site, "f")
    root = site.root.replace(f":{site.port}", f":{site.backend.port}")
    options = repr(site.backend.options())
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c"]
    command += [textwrap.dedent(FORK_AND_EXIT), root, options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    if site.backend.scheme != "http":
        assert site.get("saved") == b"at exit"
