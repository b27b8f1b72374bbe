"""V1 checkpoints, as TensorFlow writes them and as it published them."""

import pickle
import shutil

import numpy as np
import pytest

import tfvfs
from tests.formats.test_safetensors import assert_same
from tfvfs import runtime
from tfvfs.cli import main

TYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
ARRAYS = {name: np.arange(-3, 3).reshape(2, 3).astype(name) for name in TYPES.split()}
ARRAYS |= {"words": np.array([b"a", b"", b"\xff\0"], object), "step": np.array(7)}
ARRAYS |= {"large": np.random.default_rng(0).normal(size=(900, 400)).astype(np.float32)}
ARRAYS |= {"empty": np.zeros((0, 2), "f4"), "parts": np.arange(35, dtype="f4").reshape(7, 5)}


@pytest.fixture(scope="module", params=[False, True], ids=["whole", "sharded"])
def saved(request, tf, tmp_path_factory):
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("v1")
    devices = v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), v1.Session(config=devices) as session:
        for at, (name, array) in enumerate(ARRAYS.items()):
            if name != "parts":
                with tf.device(f"/cpu:{at % 2}"):
                    v1.Variable(array, name=name, use_resource=False)
        with v1.device(lambda op: f"/cpu:{int('part_1' in op.name)}"):
            cut = v1.fixed_size_partitioner(3)
            start = tf.constant(ARRAYS["parts"])
            parts = v1.get_variable("parts", initializer=start, partitioner=cut, use_resource=False)
        tf.identity(tf.convert_to_tensor(parts) * 2, name="doubled")
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(write_version=1, sharded=request.param)
        return folder, saver.save(session, f"{folder}/model.ckpt", 3)


def test_every_spelling_gives_every_tensor(saved, tf):
    folder, name = saved
    files = list(folder.iterdir())
    assert len(files) == 3 + ("?" in name)
    for uri in (folder, name, folder / "model.ckpt-3", *files):
        assert_same(tfvfs.load_checkpoint(uri).read_all(), ARRAYS)
    assert tfvfs.latest_checkpoint(folder) == tf.train.latest_checkpoint(folder)
    checkpoint = pickle.loads(pickle.dumps(tfvfs.load_checkpoint(folder)))
    np.testing.assert_array_equal(checkpoint.read_rows("parts", 2, 6), ARRAYS["parts"][2:6])
    shapes = tf.train.load_checkpoint(name).get_variable_to_shape_map()
    assert checkpoint.get_variable_to_shape_map() == shapes


def test_a_folder_on_s3_without_its_state_file_is_read_lazily(saved, s3):
    s3.env.sync(saved[0], s3.root, exclude="checkpoint")
    s3.proxy.reset()
    checkpoint = tfvfs.load_checkpoint(s3.root, env=s3.new_env())
    assert checkpoint["complex64"].shape == (2, 3) and s3.proxy.bytes_out < 3 << 20
    assert_same(checkpoint, ARRAYS)
    assert tfvfs.latest_checkpoint(s3.root, env=s3.env) == checkpoint.prefix
    assert runtime.load(s3.root, env=s3.env).run("step") == 7


def test_a_meta_file_restores_it_and_saves_it_anew(saved, tmp_path):
    for uri in (saved[0], saved[0] / "model.ckpt-3", saved[0] / "model.ckpt-3.meta"):
        session = runtime.load(uri)
        np.testing.assert_array_equal(session.run("doubled"), 2 * ARRAYS["parts"])
    assert_same(tfvfs.load_checkpoint(session.save(tmp_path / "new")), ARRAYS)
    fresh, feeds = runtime.Session(session.graph_def, allow=saved[0]), {"save/Const": saved[1]}
    fresh.run("save/restore_all", feeds)
    assert fresh.run("step") == 7
    with pytest.raises(tfvfs.PermissionDeniedError):
        runtime.Session(session.graph_def).run("save/restore_all", feeds)


def status_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def test_the_commands_take_it_and_find_damage(saved, tmp_path, capsys):
    folder = shutil.copytree(saved[0], tmp_path / "copy")
    same = tfvfs.save_checkpoint(tmp_path / "v2", ARRAYS)
    assert status_of("inspect", folder) == status_of("verify", folder) == 0
    assert status_of("diff", folder, same) == 0
    assert status_of("export", folder, tmp_path / "x.npz", "--skip-unsupported") == 0
    assert "V1 format" in capsys.readouterr().out
    largest = max(
        (p for p in folder.iterdir() if p.suffix != ".meta"), key=lambda p: p.stat().st_size
    )
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    with pytest.raises(tfvfs.DataLossError):
        tfvfs.load_checkpoint(folder)["large"]
    assert status_of("verify", folder) == 1
    largest.write_bytes(data[:-100])
    with pytest.raises(tfvfs.DataLossError, match="cut short"):
        tfvfs.load_checkpoint(folder)
    largest.unlink()
    with pytest.raises(tfvfs.NotFoundError):
        tfvfs.load_checkpoint(folder / "model.ckpt-3")


def test_one_from_2016_with_another_machines_path_in_its_state_file(corpus):
    folder = corpus / "meta_v1_absolute_path"
    assert {name: value.item() for name, value in tfvfs.load_checkpoint(folder).items()} == {
        "Variable": 0.5,
        "Variable_1": 2,
    }
    assert runtime.load(folder).run("Add", {"Placeholder": [2.0, 4.0]}).tolist() == [3, 4]
