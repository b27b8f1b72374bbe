"""pandas, PyArrow and Dask through ``tfvfs://``."""

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import tfvfs
from tests.stores import memory_store
from tfvfs.filesystems._drivers.memory import MemoryDriver

FRAME = pd.DataFrame({"n": range(100), "group": [n % 2 for n in range(100)], "x": 0.5})


@pytest.fixture(params=["vault", "minio"])
def place(request, new_store):
    """A tfvfs:// folder, and the storage options that reach it."""
    if request.param == "minio":
        store = new_store("minio")
        return f"tfvfs://{store.root}", {"env": store.env}
    env = tfvfs.Env()
    env.register("vault", MemoryDriver)
    root = new_store("memory").root.replace("memory", "vault")
    env.recursively_create_dir(root)
    return f"tfvfs://{root}", {"env": env}


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a [1]#?%41.csv", "a.parquet"])
def test_pandas_writes_and_reads(place, name):
    root, options = place
    kind = "parquet" if "parquet" in name else "csv"
    getattr(FRAME, f"to_{kind}")(f"{root}/{name}", index=False, storage_options=options)
    read = getattr(pd, f"read_{kind}")(f"{root}/{name}", storage_options=options)
    assert_frame_equal(read, FRAME)
    assert options["env"].get_children(root.removeprefix("tfvfs://")) == [name]


def test_pandas_uses_the_default_env_without_options():
    root = f"tfvfs://{memory_store().root}"
    FRAME.to_csv(f"{root}/a.csv", index=False)
    FRAME.to_parquet(f"{root}/table", partition_cols=["group"])
    assert_frame_equal(pd.read_csv(f"{root}/a.csv"), FRAME)
    assert sorted(pd.read_parquet(f"{root}/table").n) == list(FRAME.n)


def test_a_csv_that_fails_half_way_leaves_the_old_file(place):
    class Unprintable:
        def __str__(self):
            raise KeyError

    root, options = place
    FRAME.to_csv(f"{root}/a.csv", index=False, storage_options=options)
    with pytest.raises(KeyError):
        broken = pd.DataFrame({"n": [1, 2, Unprintable()]})
        broken.to_csv(f"{root}/a.csv", chunksize=1, storage_options=options)
    assert_frame_equal(pd.read_csv(f"{root}/a.csv", storage_options=options), FRAME)


def test_a_parquet_writer_that_fails_half_way_publishes_nothing(place):
    root, options = place
    fs, table = options["env"].as_fsspec(), pa.table(FRAME)
    with pytest.raises(KeyError), pq.ParquetWriter(f"{root}/a", table.schema, fs) as writer:
        writer.write_table(table)
        raise KeyError
    assert fs.ls(root) == []


def test_pyarrow_writes_and_reads_a_partitioned_dataset(place):
    root, options = place
    fs, uri = options["env"].as_fsspec(), root.removeprefix("tfvfs://") + "/table"
    layout = {"format": "parquet", "filesystem": fs}
    ds.write_dataset(
        pa.table(FRAME), uri, partitioning=["group"], partitioning_flavor="hive", **layout
    )
    odd = ds.dataset(uri, partitioning="hive", **layout).to_table(filter=ds.field("group") == 1)
    assert odd["n"].to_pylist() == list(range(1, 100, 2))


def test_pyarrow_takes_a_url_with_its_fsspec_prefix():
    url = f"fsspec+tfvfs://{memory_store().root}/a.parquet"
    pq.write_table(pa.table(FRAME), url)
    assert_frame_equal(pq.read_table(url).to_pandas(), FRAME)


def test_dask_writes_and_reads_and_sees_a_replacement(place):
    root, options = place
    for frame in (FRAME, FRAME.assign(x=0.7)):
        parts = dd.from_pandas(frame, npartitions=3)
        parts.to_csv(f"{root}/csv/*.csv", index=False, storage_options=options)
        parts.to_parquet(f"{root}/parquet", overwrite=True, storage_options=options)
        from_csv = dd.read_csv(f"{root}/csv/*.csv", blocksize=200, storage_options=options)
        from_parquet = dd.read_parquet(f"{root}/parquet", storage_options=options)
        assert_frame_equal(from_csv.compute().reset_index(drop=True), frame)
        assert_frame_equal(from_parquet.compute(), frame)
