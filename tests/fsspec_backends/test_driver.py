"""The driver for any backend, and the choice of options, on backends made here."""

import errno
import gc
import io
import os
import sys
import threading
import time
import zipfile

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile

import tfvfs


class ShelfFile(AbstractBufferedFile):
    """Like a cloud backend's file, it publishes when it is closed or dropped."""

    def _initiate_upload(self):
        self.parts = []

    def _upload_chunk(self, final=False):
        if self.parts and self.fs.failures:
            raise self.fs.failures.pop()
        self.parts.append(self.buffer.getvalue())
        if final:
            self.fs.files[self.path] = b"".join(self.parts)

    def _fetch_range(self, start, end):
        return self.fs.files[self.path][start:end]


@pytest.fixture
def shelf(monkeypatch):
    class Shelf(fsspec.AbstractFileSystem):
        protocol = "shelf"
        files, failures, started = {}, [], []

        def __init__(self, region="eu", port=1, secure=True, password=None, extra=None, **rest):
            super().__init__(**rest)
            self.started.append((region, port, secure, password, extra, rest))

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path).partition("#")[0]

        def ls(self, path, detail=True, **rest):
            if path not in self.dircache:
                listing = [
                    {"name": name, "type": "file", "size": len(data), "ETag": str(hash(data))}
                    for name, data in self.files.items()
                    if not path
                ]
                self.dircache[path] = listing
                return listing
            return self.dircache[path]

        def _open(self, path, mode="rb", **rest):
            return ShelfFile(self, path, mode, block_size=1 << 20)

        def _rm(self, path):
            del self.files[path]

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "shelf", Shelf)
    return Shelf


def test_a_backend_s_listing_cache_never_makes_us_stale(shelf):
    env = tfvfs.Env()
    shelf.files["f"] = b"old"
    assert (env.get_children("shelf://"), env.read_bytes("shelf://f")) == (["f"], b"old")
    shelf.files.update(f=b"new", g=b"")
    assert (env.get_children("shelf://"), env.read_bytes("shelf://f")) == (["f", "g"], b"new")


def test_each_env_has_an_instance_of_its_own(shelf):
    for _ in range(2):
        tfvfs.Env().get_children("shelf://")
    assert len(shelf.started) == 2
    assert not shelf._cache


def test_deleting_never_globs(shelf):
    shelf.files.update({"a[1]": b"", "a1": b""})
    tfvfs.Env().delete_file("shelf://a[1]")
    assert list(shelf.files) == ["a1"]


def test_a_name_with_two_colons_is_not_a_chain(shelf):
    tfvfs.Env().write_bytes("shelf://zip::a?b%41", b"content")
    assert shelf.files == {"zip::a?b%41": b"content"}


def test_a_name_that_the_backend_would_cut_short_is_refused(shelf):
    shelf.files["a"] = b"kept"
    with pytest.raises(tfvfs.InvalidArgumentError, match="take this name for 'a'"):
        tfvfs.Env().write_bytes("shelf://a#1", b"other")
    assert shelf.files == {"a": b"kept"}


def test_an_upload_that_fails_is_not_published_by_the_backend_s_finalizer(shelf):
    shelf.files["f"] = b"old"
    shelf.failures.append(OSError(errno.ENOSPC, "full"))
    with pytest.raises(tfvfs.ResourceExhaustedError):
        tfvfs.Env().write_bytes("shelf://f", bytes(9 << 20))
    gc.collect()
    assert shelf.files == {"f": b"old"}


def test_an_unknown_backend_is_promised_nothing(shelf):
    assert tfvfs.Env().capabilities("shelf") == tfvfs.Capabilities()


class Refused(Exception):
    status = 403


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (ConnectionRefusedError(), tfvfs.UnavailableError),
        (TimeoutError(), tfvfs.DeadlineExceededError),
        (Refused(), tfvfs.PermissionDeniedError),
        (PermissionError(), tfvfs.PermissionDeniedError),
        (KeyError(), tfvfs.NotFoundError),
    ],
)
def test_a_file_not_found_error_is_classified_by_its_cause(shelf, cause, expected):
    def info(self, path):
        raise FileNotFoundError(path) from cause

    shelf.info = info
    with pytest.raises(expected):
        tfvfs.Env(options={"shelf": {"retry_budget": 0}}).stat("shelf://f")


def test_a_key_file_that_is_missing_is_not_a_missing_path(shelf):
    shelf.__init__ = lambda self, **options: open("/no/such/key")  # noqa: SIM115
    with pytest.raises(tfvfs.FailedPreconditionError, match="/no/such/key"):
        tfvfs.Env().path_exists("shelf://f")


def test_options_given_as_text_are_converted(shelf, monkeypatch):
    text = {"REGION": "1", "PORT": "22", "SECURE": "no", "PASSWORD": "123", "EXTRA": '{"a": 1}'}
    for key, value in {**text, "OTHER": "true"}.items():
        monkeypatch.setenv(f"TFVFS_SHELF_{key}", value)
    tfvfs.Env().get_children("shelf://")
    assert shelf.started == [("1", 22, False, "123", {"a": 1}, {"other": True})]


@pytest.mark.parametrize(
    ("scheme", "wrong", "right"),
    [
        ("shelf", "regions", "region"),
        ("gs", "endpoint", "endpoint_url"),
        ("abfs", "acount_name", "account_name"),
        ("sftp", "user_name", "username"),
        ("https", "header", "headers"),
    ],
)
def test_a_misspelt_option_suggests_the_right_one(shelf, scheme, wrong, right):
    with pytest.raises(tfvfs.InvalidArgumentError, match=f"did you mean {right}"):
        tfvfs.Env(options={scheme: {wrong: "x"}}).capabilities(scheme)


def test_a_missing_package_is_named(monkeypatch):
    entry = {"class": "absent_backend.spec.FileSystem", "err": "no backend"}
    monkeypatch.setitem(sys.modules["fsspec.registry"].known_implementations, "absent", entry)
    with pytest.raises(tfvfs.UnimplementedError, match="pip install absent_backend"):
        tfvfs.Env().stat("absent://f")


def test_the_view_is_not_a_scheme():
    with pytest.raises(tfvfs.UnimplementedError):
        tfvfs.Env().stat("tfvfs://memory://f")


def test_an_mtime_is_a_signature_only_once_it_is_old(tmp_path):
    (tmp_path / "f").write_bytes(b"content")
    signatures = []
    for mtime in (4e9, 1e9, 1e9 + 1):
        os.utime(tmp_path / "f", (mtime, mtime))
        signatures.append(tfvfs.Env().stat(f"local://{tmp_path}/f").signature)
    assert signatures[0] is None
    assert len(set(signatures)) == 3


def test_an_archive_is_read_only():
    data, packed = os.urandom(700_000), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("d/a[1]", data)
    env = tfvfs.Env(options={"zip": {"fo": packed}})
    assert env.get_matching_paths("zip://*/*") == ["zip://d/a[1]"]
    assert env.read_bytes("zip://d/a[1]") == data
    with pytest.raises(tfvfs.UnimplementedError):
        env.delete_file("zip://d/a[1]")


def test_an_hdfs_url_gives_its_host_and_user_to_the_client(tmp_path, monkeypatch):
    import pyarrow.fs

    given = {}

    def connect(**options):
        given.update(options)
        return pyarrow.fs.LocalFileSystem()

    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", connect)
    env, uri = tfvfs.Env(), f"hdfs://ann@127.0.0.1:8020{tmp_path}/a#b?c"
    env.write_bytes(uri, b"content")
    assert env.read_bytes(uri) == (tmp_path / "a#b?c").read_bytes() == b"content"
    assert (given["host"], given["port"], given["user"]) == ("127.0.0.1", 8020, "ann")


def test_a_chain_into_an_archive_is_refused_with_the_right_spelling(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a.txt", "content")
    with pytest.raises(tfvfs.InvalidArgumentError, match=r"write zip://a.txt, .* -o fo=.*x.zip"):
        tfvfs.Env().read_bytes(f"zip://a.txt::{tmp_path}/x.zip")
    env = tfvfs.Env(options={"zip": {"fo": str(tmp_path / "x.zip")}})
    assert env.read_bytes("zip://a.txt") == b"content"


def test_an_unknown_backend_has_one_handle_on_a_file_at_a_time(shelf):
    def cat_file(self, path, start, end):
        if not only_handle.acquire(blocking=False):
            raise PermissionError("the file is locked")
        time.sleep(0.01)
        only_handle.release()
        return self.files[path][start:end]

    only_handle, shelf.cat_file = threading.Lock(), cat_file
    shelf.files["f"] = data = os.urandom(24 << 20)
    assert tfvfs.Env().read_bytes("shelf://f") == data


@pytest.mark.parametrize(("age", "signature"), [(0, None), (3, "tag"), (None, "tag")])
def test_an_unknown_backends_etag_counts_once_the_file_is_old(shelf, age, signature):
    mtime = None if age is None else time.time() - age
    shelf.info = lambda self, path: {"type": "file", "size": 1, "etag": "tag", "modified": mtime}
    assert tfvfs.Env().stat("shelf://f").signature == signature
