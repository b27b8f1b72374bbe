import csv
import gzip
import io
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfvfs


def test_numpy_saves_and_loads(store):
    array = np.random.default_rng(0).normal(size=(300, 400))
    with store.env.open(store.uri("a.npy"), "wb") as file:
        np.save(file, array)
    with store.env.open(store.uri("a.npz"), "wb") as file:
        np.savez_compressed(file, one=array, two=array[0])
    with store.env.open(store.uri("a.npy"), "rb") as file:
        assert np.array_equal(np.load(file), array)
    with store.env.open(store.uri("a.npz"), "rb") as file:
        assert np.array_equal(np.load(file)["two"], array[0])


def test_archives_and_pickles_round_trip(store):
    data, uri = random.Random(0).randbytes(400_000), store.uri("f")
    with store.env.open(uri, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", data)
    with store.env.open(uri, "rb") as file:
        assert zipfile.ZipFile(file).read("member") == data
    with store.env.open(uri, "wb") as file, gzip.open(file, "wb") as packed:
        packed.write(data)
    with store.env.open(uri, "rb") as file:
        assert gzip.decompress(file.read()) == data
        file.seek(0)
        with gzip.open(file) as packed:
            assert packed.read() == data
    with store.env.open(uri, "wb") as file, tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    with store.env.open(uri, "rb") as file, tarfile.open(fileobj=file) as archive:
        assert archive.getnames() == ["empty"]
    with store.env.open(uri, "wb") as file:
        pickle.dump([data, np.arange(5)], file, protocol=5)
        pickle.dump("second", file)
    with store.env.open(uri, "rb") as file:
        assert (pickle.load(file)[0], pickle.load(file)) == (data, "second")


def test_an_empty_zip_archive_opens(store):
    with store.env.open(store.uri("z"), "wb") as file:
        zipfile.ZipFile(file, "w").close()
    with store.env.open(store.uri("z"), "rb") as file:
        assert zipfile.ZipFile(file).namelist() == []


def test_csv_round_trips_as_utf8(store):
    rows = [["é", "two\r\nlines"], ["3", "四"]] * 5000
    with tfvfs.open(store.uri("a.csv"), "w", newline="", env=store.env) as file:
        csv.writer(file).writerows(rows)
    with tfvfs.open(store.uri("a.csv"), newline="", env=store.env) as file:
        assert isinstance(file, io.TextIOBase)
        assert list(csv.reader(file)) == rows
    assert tfvfs.read_bytes(store.uri("a.csv"), env=store.env).startswith("é,".encode())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_byte_order_mark_is_written_once(store, encoding):
    for mode, text in [("w", "one"), ("a", "two")]:
        with store.env.open(store.uri("t"), mode, encoding=encoding) as file:
            file.write(text)
    assert store.env.read_bytes(store.uri("t")) == "onetwo".encode(encoding)


sizes = st.sampled_from([-1, 0, 1, 7, 5000, 16384, 131072, 300_000, 10**12])
calls = st.tuples(st.sampled_from(["read", "readline", "readinto", "seek", "back"]), sizes)


@pytest.mark.parametrize("kind", ["local", "memory", "moto"])
def test_a_reader_behaves_like_bytesio(new_store, kind):
    store = new_store(kind)
    data = random.Random(1).randbytes(400_000) + b"no newline " * 30_000
    store.env.write_bytes(store.uri("f"), data)

    def perform(file, name, size):
        if name == "readinto":
            buffer = bytearray(min(abs(size), 10**6))
            return file.readinto(buffer), buffer
        if name == "back":
            return file.seek(-min(abs(size), len(data)), io.SEEK_END)
        return getattr(file, name)(abs(size) if name == "seek" else size)

    @settings(max_examples=60)
    @given(st.lists(calls, max_size=12))
    def check(script):
        model = io.BytesIO(data)
        with store.env.open(store.uri("f"), "rb") as file:
            for call in script:
                assert perform(file, *call) == perform(model, *call)
                assert file.tell() == model.tell()

    check()


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_writer_publishes_at_close_and_never_at_flush(store, mode):
    store.env.write_bytes(store.uri("f"), b"old")
    with store.env.open(store.uri("f"), mode) as file:
        file.write("new" * 50_000 if mode == "w" else b"new" * 50_000)
        file.flush()
        assert store.env.read_bytes(store.uri("f")) == b"old"
    assert file.closed
    assert store.env.read_bytes(store.uri("f")) == b"new" * 50_000


def test_an_exception_keeps_what_was_appended(store):
    with pytest.raises(KeyError), store.env.open(store.uri("log"), "a") as file:
        file.write("last words")
        raise KeyError
    assert store.env.read_bytes(store.uri("log")) == b"last words"


@pytest.mark.parametrize(
    "arguments",
    [
        {"mode": "r+"},
        {"mode": "wb", "encoding": "utf-8"},
        {"mode": "w", "encoding": "no-such"},
        {"mode": "a", "newline": "x"},
        {"mode": "w", "follow": True},
    ],
)
def test_bad_arguments_are_refused_before_anything_changes(tmp_path, arguments):
    with pytest.raises(tfvfs.InvalidArgumentError):
        tfvfs.open(tmp_path / "f", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_closed_stream_raises_value_error(tmp_path):
    with tfvfs.open(tmp_path / "f", "wb") as writer:
        writer.write(b"a\nb")
    with tfvfs.open(tmp_path / "f", "rb") as reader:
        reader.read(1)
    for call in (lambda: writer.write(b"x"), lambda: reader.read(1), reader.readline, reader.tell):
        with pytest.raises(ValueError, match="closed file"):
            call()
