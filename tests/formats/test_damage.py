"""Damaged and lying checkpoints give the right data or DATA_LOSS, and nothing else."""

import contextlib
import random

import numpy as np
import pytest

from tests.formats.samples import SHARD, bundle, entry, header, masked, put, table, varint
from tfvfs.formats import load_checkpoint
from tfvfs.formats._checkpoint.slices import slice_key
from tfvfs.formats._protos.bundle_pb2 import TensorSliceProto
from tfvfs.status import DataLossError, StatusError, UnimplementedError

ARRAYS = {"bias": np.float32([1, 2]), "kernel": np.int32([[1, 2], [3, 4]])}


def flips_and_cuts(data):
    for position in range(len(data)):
        yield data[:position]
        for bit in range(8):
            yield data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def values(prefix):
    return {name: array.tolist() for name, array in load_checkpoint(prefix).read_all().items()}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"snappy": True}, {"per_block": 2}])
def test_every_flip_and_cut_of_an_index_is_harmless_or_data_loss(local, options):
    index, data = bundle(ARRAYS, **options)
    put(local, "c" + SHARD, data)
    for damaged in flips_and_cuts(index):
        (local.path / "c.index").write_bytes(damaged)
        try:
            assert values(local.uri("c")) == {name: a.tolist() for name, a in ARRAYS.items()}
        except DataLossError as error:
            assert local.uri("c.index") in str(error)


def test_every_flip_and_cut_of_a_shard_is_data_loss_naming_the_tensor(tf, tmp_path):
    variant = tf.raw_ops.OptionalFromValue(components=[tf.constant(1)])
    halves = [tf.constant([[1.0], [2.0]]), tf.constant([[3.0], [4.0]])]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"),
        tensor_names=["number", "strings", "variant", "sliced", "sliced"],
        shape_and_slices=["", "", "", "2 2 -:0,1", "2 2 -:1,1"],
        tensors=[tf.constant(3), tf.constant([b"", b"a\0", b"x" * 130]), variant, *halves],
    )
    shard, right = tmp_path / f"c{SHARD}", values(tmp_path / "c")
    checkpoint = load_checkpoint(tmp_path / "c")
    for damaged in flips_and_cuts(shard.read_bytes()):
        shard.write_bytes(damaged)
        lost = 0
        for name in checkpoint:
            try:
                assert checkpoint[name].tolist() == right[name]
            except DataLossError as error:
                assert str(shard) in str(error) and repr(name) in str(error)
                lost += 1
        assert lost


def crafted(local, items, data=bytes(16)):
    put(local, "c" + SHARD, data)
    return put(local, "c.index", table({b"": header(), **items}))


@pytest.mark.parametrize(
    "stored",
    [
        entry([2**40], size=2**42),
        entry([2**62, 2**62], size=16),
        entry([2**40], 7, size=16),
        entry([2**40], 7, size=2**41),
        entry([2**40], 21, size=16),
        entry([-2, -2], size=16),
        entry([1] * 255, size=4),
        entry([4], size=16, offset=-1),
        entry([4], size=16, offset=2**63 - 1),
        entry([4], size=16, shard_id=1),
        entry([4], size=-16),
        entry([4], slices=[{"extent": [{}]}]),
        entry([4], slices=[{"extent": [{"start": 1, "length": 4}]}]),
        entry([4], slices=[{}]),
        b"\xff\xff",
    ],
)
def test_an_entry_that_cannot_be_true_is_refused_before_memory_is_spent(local, stored):
    with pytest.raises(DataLossError, match="'w'"):
        load_checkpoint(crafted(local, {b"w": stored}))["w"]


@pytest.mark.parametrize(("starts", "complaint"), [((0, 2), "overlap"), ((0, 4), "needs 32")])
def test_slices_may_share_neither_elements_nor_bytes(local, starts, complaint):
    parts = [TensorSliceProto(extent=[{"start": start, "length": 4}]) for start in starts]
    items = {slice_key(b"w", part): entry([4], size=16, crc32c=masked(bytes(16))) for part in parts}
    with pytest.raises(DataLossError, match=complaint):
        load_checkpoint(crafted(local, {b"w": entry([8], slices=parts), **items}))["w"]


def test_a_block_cannot_claim_to_expand_without_bound(local):
    index = table({b"": header()}, snappy=True, tamper=lambda data: varint(2**32 - 1) + data[1:])
    with pytest.raises(DataLossError, match="impossible length"):
        load_checkpoint(put(local, "c.index", index))


@pytest.mark.parametrize("snappy", [False, True])
def test_nonsense_under_a_good_checksum_raises_only_status_errors(local, snappy):
    rng, refused = random.Random(1), 0

    def tamper(data):
        data = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 7, 21, 127, 255, rng.randrange(256)])
        return bytes(data)

    put(local, "c" + SHARD, bundle(ARRAYS)[1])
    for _ in range(500):
        (local.path / "c.index").write_bytes(bundle(ARRAYS, snappy=snappy, tamper=tamper)[0])
        refused += 1
        with contextlib.suppress(StatusError):
            values(local.uri("c"))
            refused -= 1
    assert refused > 250


def test_an_unknown_dtype_spoils_only_its_own_tensor(local):
    good = entry([4], size=16, crc32c=masked(bytes(16)))
    checkpoint = load_checkpoint(crafted(local, {b"new": entry([4], 77, size=16), b"old": good}))
    assert checkpoint["old"].tolist() == [0] * 4
    with pytest.raises(UnimplementedError, match="'new'"):
        checkpoint["new"]


def test_a_later_version_of_the_format_is_unimplemented(local):
    with pytest.raises(UnimplementedError, match="version 2"):
        load_checkpoint(crafted(local, {b"": header(version={"producer": 2, "min_consumer": 2})}))


def test_a_shard_that_is_a_git_lfs_pointer_says_so(local):
    index = crafted(
        local, {b"w": entry([99], size=396)}, b"version https://git-lfs.github.com/spec"
    )
    with pytest.raises(DataLossError, match="Git LFS pointer"):
        load_checkpoint(index)["w"]


def test_tensors_that_share_their_bytes_cannot_multiply_a_shard_in_memory(local):
    same = entry([4], size=16, crc32c=masked(bytes(16)))
    with pytest.raises(DataLossError, match="needs 32"):
        load_checkpoint(crafted(local, {b"a": same, b"b": same})).read_all()


def test_keys_cannot_expand_without_bound(local):
    first = b"\0" + varint(4000) + b"\0" + b"k" * 4000
    longer = b"".join(varint(4000 + i) + b"\1\0k" for i in range(2000))
    index = table({b"": header()}, tamper=lambda data: data[:-8] + first + longer + data[-8:])
    with pytest.raises(DataLossError, match="expand more than 256 times"):
        load_checkpoint(put(local, "c.index", index))


def test_slices_that_would_take_too_long_to_check_are_refused(local):
    parts = [{"extent": [{"start": 0, "length": 1}]}] * 13_000
    with pytest.raises(DataLossError, match="too many slices"):
        load_checkpoint(crafted(local, {b"w": entry([13_000], slices=parts)}))["w"]
