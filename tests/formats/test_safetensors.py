import json
import math
import pickle
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tfvfs

PLAIN = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64"
NARROW = {
    **{"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"},
    **{"float8_e8m0fnu": "F8_E8M0", "float8_e4m3fnuz": "F8_E4M3FNUZ"},
    **{"float8_e5m2fnuz": "F8_E5M2FNUZ", "float4_e2m1fn": "F4"},
    **{"float6_e2m3fn": "F6_E2M3", "float6_e3m2fn": "F6_E3M2"},
}
ARRAYS = {name: np.arange(12).reshape(4, 3).astype(name) for name in PLAIN.split()}
ARRAYS |= {"scalar": np.array(3.5), "none": np.zeros((0, 2), "f4"), "é/x": np.ones(70_000, "f4")}


def assert_same(got, expected):
    assert sorted(got) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


def shard(store, folder, *parts):
    store.env.recursively_create_dir(store.uri(folder))
    places = {}
    for number, part in enumerate(parts, 1):
        name = f"model-{number:05}-of-{len(parts):05}.safetensors"
        store.env.write_bytes(store.uri(f"{folder}/{name}"), safetensors.numpy.save(part))
        places |= dict.fromkeys(part, name)
    index = json.dumps({"metadata": {}, "weight_map": places})
    store.env.write_bytes(store.uri(f"{folder}/model.safetensors.index.json"), index.encode())


def test_what_the_library_wrote_is_read_and_what_we_write_it_reads(any_store):
    env, uri = any_store.env, any_store.uri("model.safetensors")
    env.write_bytes(uri, safetensors.numpy.save(ARRAYS, {"format": "pt"}))
    for place in (uri, any_store.root):
        checkpoint = pickle.loads(pickle.dumps(tfvfs.load_checkpoint(place, env=env)))
        assert_same(checkpoint, ARRAYS)
        assert_same(checkpoint.read_all(), ARRAYS)
    np.testing.assert_array_equal(checkpoint.read_rows("int16", 1, 3), ARRAYS["int16"][1:3])
    assert tfvfs.latest_checkpoint(any_store.root, env=env) == uri
    copy = tfvfs.save_checkpoint(any_store.uri("run/1"), checkpoint, format="safetensors", env=env)
    assert_same(safetensors.numpy.load(env.read_bytes(copy)), ARRAYS)
    assert tfvfs.latest_checkpoint(any_store.uri("run"), env=env) == copy
    with pytest.raises(tfvfs.AlreadyExistsError):
        tfvfs.save_checkpoint(copy, {"a": 1}, format="safetensors", env=env)
    tfvfs.save_checkpoint(
        copy, {"a": np.array([1, 2], ">i4")[::-1]}, format="safetensors", overwrite=True, env=env
    )
    assert tfvfs.load_checkpoint(copy, env=env)["a"].tolist() == [2, 1]


@pytest.mark.parametrize("name, code", NARROW.items())
def test_narrow_types_go_there_and_back(tmp_path, name, code):
    array = np.resize([0.5, 1, 2, 4, 1], (8, 3)).astype(getattr(ml_dtypes, name))
    uri = tfvfs.save_checkpoint(tmp_path / "x", {"x": array}, format="safetensors")
    ((_, stored),) = safetensors.deserialize(Path(uri).read_bytes())
    assert (stored["dtype"], stored["shape"]) == (code, [8, 3])
    assert code != "F4" or stored["data"][:2] == b"\x21\x64"
    checkpoint = tfvfs.load_checkpoint(uri)
    for start, stop in ((0, 8), (1, 2), (3, 8), (2, 2)):
        rows = checkpoint.read_rows("x", start, stop)
        assert rows.dtype == array.dtype and rows.tobytes() == array[start:stop].tobytes()


def test_a_sharded_model_is_lazy_and_never_mixed(s3):
    shard(s3, "m", {"a": np.zeros(3)}, {"b": np.zeros(3)}, {"c": np.zeros(1 << 20)})
    checkpoint = tfvfs.load_checkpoint(s3.uri("m"), env=s3.new_env())
    assert list(checkpoint) == ["a", "b", "c"]
    assert checkpoint["a"].sum() == checkpoint.read_rows("c", 500_000, 500_010).sum() == 0
    assert s3.proxy.bytes_out < 1 << 20
    shard(s3, "m", {"a": np.ones(3)}, {"b": np.ones(3)}, {"c": np.ones(1 << 20)})
    for name in "bc":
        with pytest.raises(tfvfs.AbortedError, match="load it again"):
            checkpoint[name]


def test_a_local_file_that_is_rewritten_is_aborted(tmp_path):
    (path := tmp_path / "x.safetensors").write_bytes(safetensors.numpy.save({"a": np.zeros(3)}))
    checkpoint = tfvfs.load_checkpoint(path)
    path.write_bytes(safetensors.numpy.save({"a": np.ones(4)}))
    with pytest.raises(tfvfs.AbortedError):
        checkpoint["a"]


@pytest.mark.parametrize("cap, on_disk", [(1 << 20, False), (1 << 20, True), (1 << 30, False)])
def test_any_choice_of_tensors_is_read_right(s3, tmp_path, cap, on_disk):
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(1, 900_000, 30), 1, 131072, 3]
    arrays = {f"{n:02}": rng.integers(0, 256, size, np.uint8) for n, size in enumerate(sizes)}
    s3.put("m.safetensors", safetensors.numpy.save(arrays))
    env = s3.new_env(tfvfs.CacheConfig(cap, disk_dir=tmp_path if on_disk else None))
    checkpoint = tfvfs.load_checkpoint(s3.uri("m.safetensors"), env=env)
    for count in (3, 28, 33):
        names = random.Random(count).sample(list(arrays), count)
        assert_same(checkpoint.read_all(names), {name: arrays[name] for name in names})


def raw(header, data=b"\0" * 8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tensor(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


@pytest.mark.parametrize(
    "content",
    [
        b"",
        (1 << 60).to_bytes(8, "little") + b"{}",
        raw({"a": tensor([1 << 40], 0, 1 << 40)}),
        raw({"a": tensor([1 << 40], 0, 8)}),
        raw({"a": tensor([8], 0, 8), "b": tensor([8], 0, 8)}),
        raw({"a": tensor([4], 4, 8)}),
        raw({"a": tensor([4], 0, 4)}),
        raw({"a": tensor([-2, -4], 0, 8)}),
        raw({"a": tensor([8.0], 0, 8)}),
        raw({"a": []}),
        *(raw({"a": tensor([8], 0, 8, odd)}) for odd in ("\ud800", "F32,F32", "(,f4", "\0")),
        raw({"\ud800": tensor([8], 0, 8)}),
        raw({"a": tensor([8], 0, 8), "__metadata__": ["x"]}),
        raw({"a": tensor([8], 0, 8), "__metadata__": {"x": "\ud800"}}),
        raw(b'{"a":' + b"[" * 100_000),
        raw(b'{"\xff":1}'),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_bad_header_is_data_loss_when_it_is_opened(tmp_path, content):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(content)
    (tmp_path / "x.safetensors").write_bytes(content)
    with pytest.raises(tfvfs.DataLossError, match=r"x\.safetensors is damaged"):
        tfvfs.load_checkpoint(tmp_path / "x.safetensors")


def test_no_changed_byte_of_a_header_gets_past_a_status_error(tmp_path):
    good, rng = safetensors.numpy.save({k: ARRAYS[k] for k in ("int8", "scalar")}), random.Random(0)
    for at in range(len(good) - 20):
        bad = good[:at] + bytes([rng.choice(b'0189-"[{,\xff')]) + good[at + 1 :]
        (tmp_path / "x.safetensors").write_bytes(bad)
        try:
            arrays = tfvfs.load_checkpoint(tmp_path / "x.safetensors").read_all()
        except tfvfs.StatusError:
            continue
        assert {n: a.size for n, a in arrays.items()} == {
            name: math.prod(facts["shape"]) for name, facts in safetensors.deserialize(bad)
        }


def test_what_is_wrong_with_a_folder_is_named(new_store):
    store = new_store("local")
    shard(store, "m", {"a": np.zeros(3)}, {"b": np.zeros(3)})
    folder = Path(store.uri("m"))
    (folder / "model-00002-of-00002.safetensors").unlink()
    checkpoint = tfvfs.load_checkpoint(folder)
    assert checkpoint["a"].shape == (3,)
    with pytest.raises(tfvfs.NotFoundError, match=r"00002-of-00002\.safetensors is missing"):
        checkpoint["b"]
    (folder / "model-00001-of-00002.safetensors").write_text("version https://git-lfs.github.com")
    with pytest.raises(tfvfs.InvalidArgumentError, match="git lfs pull"):
        tfvfs.load_checkpoint(folder)["a"]
    (index := folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../x"}}')
    with pytest.raises(tfvfs.DataLossError, match="not in its folder"):
        tfvfs.load_checkpoint(folder)
    index.unlink()
    with pytest.raises(tfvfs.NotFoundError, match=r"index\.json"):
        tfvfs.load_checkpoint(folder)


@pytest.mark.parametrize("arrays", [{"s": np.array([b"x"])}, {"__metadata__": 1}, {"c": 1j}])
def test_what_the_format_cannot_hold_is_refused_and_nothing_is_written(tmp_path, arrays):
    with pytest.raises(tfvfs.InvalidArgumentError, match="cannot hold"):
        tfvfs.save_checkpoint(tmp_path / "x", arrays, format="safetensors")
    assert list(tmp_path.iterdir()) == []


def test_a_save_never_hides_behind_one_in_the_other_format(tmp_path):
    tfvfs.save_checkpoint(tmp_path / "a", {"x": 1})
    tfvfs.save_checkpoint(tmp_path / "b.safetensors", {"x": 1}, format="safetensors")
    for name, form in (("a", "safetensors"), ("b.safetensors", "tensorflow")):
        with pytest.raises(tfvfs.AlreadyExistsError, match="other format"):
            tfvfs.save_checkpoint(tmp_path / name, {"x": 2}, format=form, overwrite=True)
    with pytest.raises(tfvfs.InvalidArgumentError, match="state file"):
        tfvfs.save_checkpoint(tmp_path / "checkpoint", {}, format="safetensors", overwrite=True)


def test_metadata_is_read_written_and_kept_by_a_save(tmp_path, caplog):
    def saved(name, arrays, **options):
        uri = tfvfs.save_checkpoint(tmp_path / name, arrays, format="safetensors", **options)
        with safetensors.safe_open(uri, "np") as file:
            return file.metadata()

    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "in.safetensors", {"alpha": "16"})
    checkpoint = tfvfs.load_checkpoint(tmp_path / "in.safetensors")
    checkpoint.metadata.clear()
    assert checkpoint.metadata == saved("kept", checkpoint) == {"alpha": "16"}
    assert saved("given", checkpoint, metadata={"é": "8"}) == {"é": "8"}
    assert saved("none", checkpoint, metadata={}) is None
    assert tfvfs.load_checkpoint(tfvfs.save_checkpoint(tmp_path / "tf", checkpoint)).metadata == {}
    assert "left out ['alpha']" in caplog.text
    with pytest.raises(tfvfs.InvalidArgumentError, match="strings"):
        saved("bad", checkpoint, metadata={"alpha": 16})
    with pytest.raises(tfvfs.InvalidArgumentError, match="no metadata"):
        tfvfs.save_checkpoint(tmp_path / "bad", checkpoint, metadata={"alpha": "16"})


def test_the_metadata_of_shards_is_merged_and_what_the_index_omits_is_named(tmp_path, caplog):
    one, two = (f"model-0000{number}-of-00003.safetensors" for number in (1, 2))
    zero = np.zeros(1)
    safetensors.numpy.save_file({"a": zero, "head": zero}, tmp_path / one, {"x": "1", "y": "1"})
    safetensors.numpy.save_file({"b": zero}, tmp_path / two, {"y": "2", "z": "2"})
    index = json.dumps({"weight_map": {"a": one, "b": two}})
    (tmp_path / "model.safetensors.index.json").write_text(index)
    checkpoint = tfvfs.load_checkpoint(tmp_path)
    assert list(checkpoint.read_all()) == ["a", "b"]
    assert checkpoint.metadata == {"x": "1", "y": "1", "z": "2"}
    for words in ("only 2 of 3 shards", "omits the tensors ['head']", "metadata ['y']"):
        assert words in caplog.text


@pytest.mark.parametrize("beside", [None, "checkpoint", "head.safetensors"])
@pytest.mark.parametrize("stem", ["model-00001-of-000163", "model-1-of-61", "w_001_of_002.fp16"])
def test_one_shard_is_not_taken_for_the_model(tmp_path, stem, beside):
    name, data = f"{stem}.safetensors", safetensors.numpy.save({"a": np.zeros(1)})
    (tmp_path / name).write_bytes(data)
    if beside:
        state = f'model_checkpoint_path: "{name}"'.encode()
        (tmp_path / beside).write_bytes(state if beside == "checkpoint" else data)
    for find in (tfvfs.load_checkpoint, tfvfs.latest_checkpoint):
        with pytest.raises(tfvfs.NotFoundError, match=r"index\.json"):
            find(tmp_path)
    assert list(tfvfs.load_checkpoint(tmp_path / name)) == ["a"]
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": name}}))
    assert tfvfs.latest_checkpoint(tmp_path) == str(index)


def test_an_epoch_of_several_is_no_shard(tmp_path):
    uri = tfvfs.save_checkpoint(tmp_path / "epoch-1-of-9.safetensors", {}, format="safetensors")
    assert tfvfs.latest_checkpoint(tmp_path) == uri
