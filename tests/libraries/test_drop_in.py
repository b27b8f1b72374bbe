"""After ``install("s3")``: what s3fs offers beyond files, and the libraries that rely on s3fs."""

import gzip
import pickle
import threading
import urllib.request

import pytest

import tfvfs
from tests.requirements import need
from tfvfs.plugins._fsspec_view.one_scheme import _view


@pytest.fixture
def store(new_store):
    store = new_store("minio", proxied=True)
    store.fs, store.top = _view("s3")(store.env), f"{store.bucket}/root"
    return store


def test_attributes_are_stored_and_users_text_stays_text(store, tmp_path):
    fs, metadata = store.fs, {"who": "Zoë\r\nx-amz-acl: public-read", "run": "7"}
    options = {"ContentType": "text/csv; charset=utf-8", "StorageClass": "REDUCED_REDUNDANCY"}
    for size in (1, 9 << 20):
        fs.pipe(f"{store.top}/a", bytes(size), Metadata=metadata, **options)
        assert fs.info(f"{store.top}/a").items() >= options.items()
        assert fs.metadata(f"{store.top}/a") == metadata
    with pytest.raises(tfvfs.InvalidArgumentError, match="plain text"):
        fs.pipe(f"{store.top}/b", b"", ContentType="a\r\nb: c")
    with pytest.raises(tfvfs.UnimplementedError, match="attributes"):
        store.env.open(tmp_path / "f", "w", attributes={"content-type": "a/b"})
    typed = _view("s3")(store.env, s3_additional_kwargs={"ContentType": "a/b"})
    pickle.loads(pickle.dumps(typed)).pipe(f"{store.top}/c", b"c")
    assert fs.info(f"{store.top}/c")["ContentType"] == "a/b"
    typed.get(f"{store.top}/c", str(tmp_path / "c"))
    assert store.keys() == ["a", "c"] and (tmp_path / "c").read_bytes() == b"c"


def test_an_old_version_is_read_and_a_pickled_file_keeps_its_own(store, tmp_path):
    fs, path = store.fs, f"{store.top}/f"
    fs.pipe(path, b"unversioned")
    with fs.open(path) as file:
        stale = pickle.dumps(file)
    fs.pipe(path, b"replaced")
    store.env.flush_caches()
    with pytest.raises(tfvfs.AbortedError):
        pickle.loads(stale).read()

    enabled = {"Status": "Enabled"}
    store.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration=enabled)
    fs.pipe(path, b"first")
    first = fs.info(path)["VersionId"]
    with fs.open(path) as file:
        assert file.read(2) == b"fi"
        kept = pickle.dumps(file)
    fs.pipe(path, b"the second")
    store.env.flush_caches()
    assert fs.cat_file(path, version_id=first) == b"first" and pickle.loads(kept).read() == b"rst"
    assert fs.info(path, version_id=first)["size"] == 5 and fs.cat(path) == b"the second"
    assert _view("s3")(store.env, version_aware=True).cat(f"{path}?versionId={first}") == b"first"
    fs.get(path, str(tmp_path / "old"), version_id=first)
    assert (tmp_path / "old").read_bytes() == b"first"


def test_a_signed_url_works_also_for_local_path(store):
    store.put("a b.bin", b"weights")
    url = store.fs.sign(f"{store.top}/a b.bin")
    assert "X-Amz-Signature" in url and urllib.request.urlopen(url).read() == b"weights"
    need("aiohttp")
    with tfvfs.local_path(url, env=store.env) as path, open(path, "rb") as file:
        assert path.endswith("/a b.bin") and file.read() == b"weights"
    assert store.bucket in store.fs.ls("") and store.fs.isdir("s3://")


@pytest.mark.parametrize("call", ["get", "put", "pipe", "copy", "rm"])
def test_many_files_go_in_parallel_and_pointers_last(store, tmp_path, call):
    names, (fs, top) = ["checkpoint", *(f"e/{n}" for n in range(4))], (store.fs, store.top)
    for name in names:
        store.put(f"d/{name}", b"x")
    fs.get(f"{top}/d", str(tmp_path / "d"), recursive=True)
    store.env.flush_caches()
    store.proxy.reset()
    together, method = threading.Barrier(4, timeout=20), {"get": "GET", "rm": "DELETE"}.get(call)
    fault = store.proxy.inject(
        f"{method or 'PUT'} .*/e/\\d", times=4, before=lambda _: together.wait()
    )
    {
        "get": lambda: fs.get(f"{top}/d", str(tmp_path / "new"), recursive=True),
        "put": lambda: fs.put(str(tmp_path / "d"), f"{top}/new", recursive=True),
        "pipe": lambda: fs.pipe({f"{top}/new/{name}": b"x" for name in names}),
        "copy": lambda: fs.copy(f"{top}/d", f"{top}/new", recursive=True),
        "rm": lambda: fs.rm([f"{top}/d/{name}" for name in ("gone", *names)]),
    }[call]()
    assert fault.fired == 4 and not together.broken
    if method is None:
        assert [key for key in store.keys() if "new" in key] == [f"new/{name}" for name in names]
        assert [r for r in store.proxy.requests if r.method == "PUT"][-1].path.endswith(
            "checkpoint"
        )


@pytest.mark.slow
def test_zarr_xarray_and_streams_of_datasets(store, tmp_path):
    need("zarr", "xarray", "h5netcdf", "datasets", "dask")
    store.put("text/0.jsonl.gz", gzip.compress(b'{"n": 1}\n{"n": 2}\n'))
    result = store.run(f"""
        import os
        os.environ.update(HF_HOME={str(tmp_path)!r}, HF_ENDPOINT="http://127.0.0.1:9")
        os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
        import datasets, fsspec, numpy, pickle, xarray, zarr
        tfvfs.install("s3", env=env)
        values = numpy.arange(64.0).reshape(8, 8)
        for _ in range(2):
            layout = dict(chunks=(2, 2), shards=(4, 4))
            zarr.create_array(root + "/a", data=values, overwrite=True, **layout)
        assert (zarr.open(root + "/a")[1:, 3] == values[1:, 3]).all()

        grid = xarray.Dataset({{"v": (("x", "y"), values)}})
        grid.chunk(4).to_zarr(root + "/grid.zarr")
        assert xarray.open_zarr(root + "/grid.zarr").compute().equals(grid)
        with fsspec.open(root + "/grid.nc", "wb") as file:
            grid.to_netcdf(file, engine="h5netcdf")
        file = fsspec.open(root + "/grid.nc").open()
        lazy = xarray.open_dataset(file, engine="h5netcdf", chunks=4)
        assert pickle.loads(pickle.dumps(lazy)).compute().equals(grid)

        files = root + "/text/*.jsonl.gz"
        rows = datasets.load_dataset("json", data_files=files, split="train", streaming=True)
        assert [row["n"] for row in rows] == [1, 2]
    """)
    assert result.returncode == 0, result.stderr


def test_duckdb_exports_a_whole_database(store):
    (duckdb,) = need("duckdb")
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as database:
        database.register_filesystem(store.fs)
        database.execute("create table t as from range(5)")
        database.execute(f"export database '{store.uri('db')}'")
        database.execute("drop table t")
        database.execute(f"import database '{store.uri('db')}'")
        assert database.sql("select sum(range) from t").fetchall() == [(10,)]
    store.fs.open(store.uri("db/dropped.sql"), "wb").write(b"half")
    assert store.keys() == ["db/", "db/load.sql", "db/schema.sql", "db/t.csv"]


@pytest.mark.parametrize(
    "start",
    ['tfvfs.install("s3", env=env); top = UPath(root)', 'top = UPath(f"tfvfs://{root}", env=env)'],
)
def test_upath_renames_a_folder_onto_one_that_exists(store, start):
    for key in ("first/a", "first/sub/b", "second/c", "third/d"):
        store.put(key, b"content")
    result = store.run(f"""
        from upath import UPath
        {start}
        (top / "out").mkdir()
        assert (top / "first").rename(top / "out") == top / "out"
        assert (top / "second").rename(f"{{top}}/out").rename(f"{{top}}/out") == top / "out"
        (top / "third").rename(top / "new")
        (top / "new/d").rename(top / "new/e")
    """)
    assert result.returncode == 0, result.stderr
    files = [key for key in store.keys() if not key.endswith("/")]
    assert files == ["new/e", "out/a", "out/c", "out/sub/b"]


def test_a_copy_keeps_attributes_under_a_default_storage_class(store):
    kept = {"ContentType": "a/b", "StorageClass": "REDUCED_REDUNDANCY"}
    store.fs.pipe(f"{store.top}/a", b"1", ContentType="a/b", Metadata={"k": "v"})
    cheap = _view("s3")(store.env, s3_additional_kwargs=kept | {"ContentType": "c/d"})
    cheap.copy(f"{store.top}/a", f"{store.top}/b")
    assert store.fs.info(f"{store.top}/b").items() >= kept.items()
    assert store.fs.metadata(f"{store.top}/b") == {"k": "v"}


def test_a_file_whose_name_is_also_a_folders_is_copied(store):
    store.put("a", b"1")
    store.put("a/b", b"2")
    store.fs.copy([f"{store.top}/a", f"{store.top}/a/b"], [f"{store.top}/x", f"{store.top}/y"])
    assert [store.fs.cat(f"{store.top}/{name}") for name in "xy"] == [b"1", b"2"]


def test_rm_refuses_a_pattern_that_it_does_not_follow(store):
    store.put("q1", b"")
    with pytest.raises(tfvfs.InvalidArgumentError, match="glob"):
        store.fs.rm(f"{store.top}/q[12]")
    store.fs.rm(f"{store.top}/r[12]")
    assert store.keys() == ["q1"]


def test_zarrs_own_store_takes_an_asynchronous_filesystem(store):
    (zarr,), fs = need("zarr"), _view("s3")(store.env, asynchronous=True)
    place = zarr.storage.FsspecStore(pickle.loads(pickle.dumps(fs)), path=f"{store.top}/z")
    for _ in range(2):
        zarr.create_array(place, shape=(6,), chunks=(2,), dtype="i4", overwrite=True)[:] = range(6)
    assert list(zarr.open_array(place, mode="r")[1:4]) == [1, 2, 3]


def test_fsspecs_block_cache_can_stand_in_front(store, tmp_path):
    from fsspec.implementations.cached import CachingFileSystem

    store.put("a", data := bytes(range(256)) * 100)
    cached = CachingFileSystem(fs=store.fs, cache_storage=str(tmp_path))
    for _ in range(2):
        with cached.open(f"{store.top}/a", block_size=1000) as file:
            file.seek(5000)
            assert file.read(3000) == data[5000:8000]


def test_a_name_may_be_spelt_as_s3fs_allows(store):
    store.fs.pipe(f"/{store.top}/a", b"a")
    store.fs.pipe(f"s3a://{store.top}/b", b"b")
    assert store.fs.ls(f"/{store.top}") == [f"{store.top}/a", f"{store.top}/b"]
    store.fs.rm((f"{store.top}/a", f"{store.top}/gone"))
    assert store.keys() == ["b"]
