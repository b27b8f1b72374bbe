"""A writer that is asked to seek."""

import io
import random
import wave

import pytest

import tfvfs
from tests.requirements import need


@pytest.mark.parametrize("seed", range(4))
def test_it_does_as_a_local_file_does(any_store, tmp_path, seed):
    rng, uri = random.Random(seed), any_store.uri("f")
    any_store.env.write_bytes(uri, b"old")
    with any_store.env.open(uri, "wb") as ours, open(tmp_path / "model", "w+b") as model:
        steps = [("write", rng.randbytes(rng.choice([9, 300_000]))), ("seek", 0, io.SEEK_CUR)]
        for _ in range(20):
            size = rng.choice([0, 7, 100_000])
            choices = [("write", rng.randbytes(size)), ("seek", rng.randrange(500_000)), ("tell",)]
            choices += [("seek", 0, io.SEEK_END), ("read", size), ("truncate", size * 4)]
            steps.append(rng.choice(choices))
        for name, *arguments in steps:
            assert getattr(ours, name)(*arguments) == getattr(model, name)(*arguments), name
        assert any_store.env.read_bytes(uri) == b"old"
    assert any_store.env.read_bytes(uri) == (tmp_path / "model").read_bytes()


def test_bytes_that_have_left_cannot_be_changed(s3):
    large, uri = bytes(18 << 20), s3.uri("model.pt2")
    with s3.env.open(uri, "wb") as file:
        file.write(large)
        file.seek(0)
    with pytest.raises(tfvfs.FailedPreconditionError, match=r"model\.pt2.*local_path"):  # noqa: SIM117
        with s3.env.open(uri, "wb") as file:
            file.write(large)
            file.seek(0)
            file.write(b"late")
    assert s3.get("model.pt2") == large
    with s3.env.open(uri, "wb") as file:
        file.seek(0)
        file.write(large)
        file.seek(1)
        file.write(b"!")
    assert s3.get("model.pt2") == b"\0!" + large[2:]


def test_a_rival_still_wins_an_exclusive_write(any_store):
    file = any_store.env.open(uri := any_store.uri("f"), "xb")
    file.write(bytes(100_000))
    any_store.env.write_bytes(uri, b"first")
    with pytest.raises(tfvfs.AlreadyExistsError), file:
        file.seek(0)
        file.write(b"second")
    assert any_store.env.read_bytes(uri) == b"first"


def test_wave_patches_its_header(s3):
    with s3.env.as_fsspec().open(s3.uri("a.wav"), "wb") as file, wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        for _ in range(3):
            sound.writeframes(bytes(80_000))
    with wave.open(io.BytesIO(s3.get("a.wav"))) as sound:
        assert sound.getnframes() == 120_000


@pytest.mark.slow
def test_h5py_and_torch_export(s3):
    h5py, torch = need("h5py", "torch")
    with s3.env.open(s3.uri("a.h5"), "wb") as file, h5py.File(file, "w") as data:
        data["x"] = range(100_000)
    assert h5py.File(io.BytesIO(s3.get("a.h5")))["x"][-1] == 99_999
    model, sample = torch.nn.Linear(2, 2), torch.ones(2)
    with s3.env.open(s3.uri("m.pt2"), "wb") as file:
        torch.export.save(torch.export.export(model, (sample,)), file)
    assert torch.export.load(io.BytesIO(s3.get("m.pt2"))).module()(sample).equal(model(sample))
