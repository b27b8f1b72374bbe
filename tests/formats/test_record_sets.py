"""A RecordFile of many files."""

import pickle
import random

import pytest

import tfvfs


def write(store, name, records, **options):
    with tfvfs.RecordWriter(store.uri(name), env=store.env, **options) as writer:
        for record in records:
            writer.write(record)


@pytest.mark.parametrize("count", [4, 70])
def test_a_pattern_gives_the_records_of_its_files_in_order(new_store, count):
    store, rng, expected = new_store("local"), random.Random(0), []
    for number in range(count):
        expected += (records := [rng.randbytes(rng.randrange(99)) for _ in range(number % 3 * 2)])
        write(store, f"{number:02}.rec", records, compression="gzip" if number == 2 else None)
    with tfvfs.RecordFile(store.uri("*.rec"), env=store.env) as records:
        batch = rng.choices(range(-len(expected), len(expected)), k=40)
        assert list(records) == list(pickle.loads(pickle.dumps(records))) == expected
        assert records.__getitems__(batch) == [expected[index] for index in batch]
    with pytest.raises(tfvfs.NotFoundError, match="no file matches"):
        tfvfs.RecordFile(store.uri("*.none"), env=store.env)


def test_the_index_is_kept_until_a_file_changes(counted):
    records = [bytes([number]) * 100_000 for number in range(30)]
    for name in "ab":
        write(counted, f"{name}.rec", records)
    tfvfs.RecordFile(counted.uri("*.rec"), env=counted.new_env())
    counted.proxy.reset()
    again = tfvfs.RecordFile(counted.uri("*.rec"), env=counted.new_env())
    assert len(again) == 60 and counted.proxy.bytes_out < 20_000
    assert again.__getitems__([59, 0, 15]) == [records[29], records[0], records[15]]
    write(counted, "a.rec", [records[0][1:], records[1] + b"!", *records[2:]])
    with pytest.raises(tfvfs.AbortedError):
        again[7]
    assert tfvfs.RecordFile(counted.uri("*.rec"), env=counted.env)[1] == records[1] + b"!"


def test_a_pattern_passes_over_folders(any_store):
    write(any_store, "part-0", [b"record"])
    any_store.env.write_bytes(any_store.uri("_SUCCESS"), b"")
    any_store.env.create_dir(any_store.uri("_logs"))
    assert list(tfvfs.RecordFile(any_store.uri("*"), env=any_store.env)) == [b"record"]


def test_a_pattern_of_any_depth_is_refused_and_not_taken_for_one_level(new_store):
    store = new_store("memory")
    with pytest.raises(tfvfs.InvalidArgumentError, match="FileSet"):
        tfvfs.RecordFile(store.uri("**/a.rec"), env=store.env)


class Labelled(tfvfs.RecordFile):
    label = b"default"

    def __getitem__(self, index):
        return self.label + super().__getitem__(index)


def test_a_subclass_keeps_its_attributes_in_a_worker(store):
    write(store, "f", [b"1"])
    records = Labelled(store.uri("f"), env=store.env)
    records.label = b"own"
    assert pickle.loads(pickle.dumps(records))[0] == b"own1"
