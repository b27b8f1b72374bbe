"""What users of other libraries write. Each function runs in a process that has called install."""

import multiprocessing
import sys
from pathlib import Path

import numpy as np

import tfvfs


def through_fsspec(root, env):
    import fsspec
    import pandas

    fs, path = fsspec.url_to_fs(root)
    assert path == root.partition("://")[2] and fs.unstrip_protocol(path) == root
    frame = pandas.DataFrame({"x": range(6)})
    frame.to_csv(f"{root}/t/a[1].csv.gz", index=False)
    assert pandas.read_csv(f"{root}/t/a[1].csv.gz").equals(frame)
    assert fs.ls(f"{root}/t", detail=False) == fs.glob(f"{path}/t/*") == [f"{path}/t/a[1].csv.gz"]
    fs.get(f"{root}/t/a[1].csv.gz", "down/")
    fs.put("down/a[1].csv.gz", f"{root}/t/b")
    fs.mv(f"{root}/t", f"{root}/u", recursive=True)
    assert env.get_children(f"{root}/u") == ["a[1].csv.gz", "b"]
    fs.rm(f"{path}/u", recursive=True)
    assert not fs.exists(f"{root}/u")


def with_dask(root, env):
    import dask.dataframe
    import pandas

    dask.dataframe.from_pandas(pandas.DataFrame({"x": range(6)}), 2).to_parquet(f"{root}/p")
    assert dask.dataframe.read_parquet(f"{root}/p").x.sum().compute() == 15
    assert (
        pandas.read_parquet(f"{root}/p", storage_options={"use_listings_cache": False}).x.sum()
        == 15
    )


def with_upath(root, env):
    from upath import UPath

    for start, name in ((UPath(root), "plain"), (UPath(f"tfvfs://{root}", env=env), "prefixed")):
        (folder := start / "up" / name).mkdir(parents=True)
        (folder / "a.txt").write_text(name)
        assert tfvfs.read_bytes(folder / "a.txt", env=env) == name.encode()
        assert env.read_bytes(f"{root}/up/{name}/a.txt") == name.encode()
        assert list(folder.iterdir()) == list(folder.glob("*.txt")) == [folder / "a.txt"]
        assert (folder / "a.txt").parent == folder and folder.parent.parent == start
        assert start / folder.relative_to(start) == folder and folder.parts[-2:] == ("up", name)


def with_tensorboard(root, env):
    import tensorboardX
    from torch.utils import tensorboard

    for name, library in (("torch", tensorboard), ("x", tensorboardX)):
        with library.SummaryWriter(f"{root}/logs/{name}") as writer:
            for step in range(50):
                writer.add_scalar("loss", step / 2, step)
        events = tfvfs.read_events(f"{root}/logs/{name}", env=env)
        assert [e.scalars["loss"] for e in events if e.scalars] == [n / 2 for n in range(50)]


def with_a_distributed_checkpoint(root, env):
    import torch
    from torch.distributed import checkpoint

    saved, loaded = {"w": torch.rand(50, 3)}, {"w": torch.zeros(50, 3)}
    checkpoint.save(saved, checkpoint_id=f"{root}/dcp")
    checkpoint.load(loaded, checkpoint_id=f"{root}/dcp")
    assert loaded["w"].equal(saved["w"]) and ".metadata" in env.get_children(f"{root}/dcp")


def with_lightning(root, env):
    import lightning
    import torch
    from lightning.pytorch.demos.boring_classes import BoringModel
    from lightning.pytorch.loggers import CSVLogger

    def trainer(epochs):
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        limits = {"max_epochs": epochs, "limit_train_batches": 2, "limit_val_batches": 0}
        return lightning.Trainer(logger=CSVLogger(f"{root}/fit"), **limits, **quiet)

    (first := trainer(1)).fit(model := BoringModel())
    best = first.checkpoint_callback.best_model_path
    assert best.startswith(root) and env.path_exists(best)
    assert torch.equal(BoringModel.load_from_checkpoint(best).layer.weight, model.layer.weight)
    (second := trainer(2)).fit(BoringModel(), ckpt_path=best)
    assert second.global_step == 4


def with_datasets(root, env):
    import datasets

    datasets.Dataset.from_dict({"x": [1, 2, 3]}).save_to_disk(f"{root}/ds")
    assert list(datasets.load_from_disk(f"{root}/ds")["x"]) == [1, 2, 3]
    for value in "12":
        env.write_bytes(f"{root}/rows.csv", f"x\n{value}\n".encode())
        for streaming in (False, True):
            how = {"streaming": streaming, "download_mode": "force_redownload"}
            rows = datasets.load_dataset("csv", data_files=f"{root}/rows.csv", **how)
            assert list(rows["train"]) == [{"x": int(value)}]


def with_a_data_loader(root, env):
    from torch.utils.data import DataLoader

    env.recursively_create_dir(f"{root}/data")
    for number in range(20):
        env.write_bytes(f"{root}/data/{number:02}", bytes([number]))
    files = tfvfs.FileSet(f"{root}/data", env=env)
    context = multiprocessing.get_context("fork")
    loader = DataLoader(files, 4, shuffle=True, num_workers=2, multiprocessing_context=context)
    for _ in range(2):
        assert sorted(sample for batch in loader for sample in batch) == list(files)


def with_torch_and_jax_tensors(root, env):
    import jax.numpy as jnp
    import safetensors.torch
    import torch

    values = torch.tensor([[0.5, 1, 2], [4, 1, 0.25]])
    kinds = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bool)
    tensors = {str(kind): values.to(kind).T for kind in kinds}
    tensors |= {"grad": torch.nn.Parameter(values), "scalar": values[0, 0].bfloat16()}
    expected = {name: tensor.detach().float().tolist() for name, tensor in tensors.items()}
    tensors["jax"], expected["jax"] = jnp.array([1.5, -2], jnp.bfloat16), [1.5, -2]
    for form in ("tensorflow", "safetensors"):
        uri = tfvfs.save_checkpoint(f"{root}/saved/{form}", tensors, format=form, env=env)
        back = tfvfs.load_checkpoint(uri, env=env)
        assert {name: back[name].astype(np.float32).tolist() for name in back} == expected
        assert back["jax"].dtype.name == back["torch.bfloat16"].dtype.name == "bfloat16"
    theirs = safetensors.torch.load(env.read_bytes(uri))
    assert {name: tensor.float().tolist() for name, tensor in theirs.items()} == expected
    packed = torch.tensor([[0x21, 0x64]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tfvfs.save_checkpoint(uri, {"x": packed}, format="safetensors", overwrite=True, env=env)
    assert env.read_bytes(uri) == safetensors.torch.save({"x": packed}, {"format": "pt"})


def with_transformers(root, env):
    import torch
    from transformers import AutoModel, BertConfig

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = AutoModel.from_config(BertConfig(vocab_size=500, num_hidden_layers=1, **sizes)).eval()
    with tfvfs.local_path(f"{root}/bert", "w", env=env) as path:
        model.save_pretrained(path, max_shard_size="40KB")
    with tfvfs.local_path(f"{root}/bert", env=env) as path:
        loaded = AutoModel.from_pretrained(path)
        assert len(list(Path(path).glob("*.safetensors"))) > 1
    tokens = torch.tensor([[1, 2, 3]])
    assert loaded(tokens).last_hidden_state.equal(model(tokens).last_hidden_state)
    ours = tfvfs.load_checkpoint(f"{root}/bert", env=env).read_all()
    assert all(np.array_equal(ours[name], value) for name, value in model.state_dict().items())


ALL = [
    *(through_fsspec, with_dask, with_upath, with_tensorboard, with_a_distributed_checkpoint),
    *(with_lightning, with_datasets, with_a_data_loader),
    *(with_torch_and_jax_tensors, with_transformers),
]


def run_all(roots, env):
    """Each one's failure, or else the calls that it has made through ``env``."""
    import traceback

    sys.modules["tensorflow"] = None  # As in a job that has only PyTorch.
    for root in roots:
        tfvfs.install(root.partition("://")[0], env=env)
    assert not {"fsspec", "torch", "tensorboard", "pandas"} & sys.modules.keys()

    def calls():
        return sum(sum(s["calls"].values()) for s in env.stats()["schemes"].values())

    results = {}
    for program in ALL:
        for root in roots:
            key, before = f"{program.__name__} {root.partition(':')[0]}", calls()
            try:
                program(root, env)
                results[key] = calls() - before
            except Exception:
                results[key] = traceback.format_exc()
    return results
