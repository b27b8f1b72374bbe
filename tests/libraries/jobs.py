"""Training jobs that the tests kill and resume. Each gives a digest of its final weights.

``die(step)`` is called as a step is being saved, and may kill the process.
"""

import hashlib
import os
import shutil

import numpy as np

import tfvfs


def digest(tensors):
    return hashlib.sha256(b"".join(np.asarray(one).tobytes() for one in tensors)).hexdigest()


def hugging_face(uri, env, die):
    import torch
    import transformers as hf

    run = tfvfs.Run(uri, keep=2, env=env)

    class SaveToRun(hf.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            saved = f"{args.output_dir}/checkpoint-{state.global_step}"
            with run.local_path(state.global_step, "w") as path:
                shutil.copytree(saved, path, dirs_exist_ok=True)
                die(state.global_step)

    hf.set_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=9, **sizes))
    data = [{"input_ids": torch.tensor([n % 9, 1]), "labels": n % 2} for n in range(48)]
    options = {"max_steps": 6, "save_steps": 2, "report_to": [], "disable_tqdm": True}
    arguments = hf.TrainingArguments(f"scratch-{os.getpid()}", **options)
    trainer = hf.Trainer(model, arguments, train_dataset=data, callbacks=[SaveToRun()])
    if run.latest() is None:
        trainer.train()
    else:
        with run.local_path() as path:
            trainer.train(resume_from_checkpoint=path)
    return digest(model.state_dict().values())


def lightning(uri, env, die):
    import lightning as pl
    import torch

    tfvfs.install(uri.partition("://")[0], env=env)

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def on_save_checkpoint(self, checkpoint):
            die(self.global_step)

    pl.seed_everything(0)
    model, data = Model(), torch.utils.data.DataLoader(torch.rand(4, 4), 2)
    saving = pl.pytorch.callbacks.ModelCheckpoint(uri, save_last=True)
    trainer = pl.Trainer(max_epochs=3, callbacks=[saving], logger=False, enable_progress_bar=False)
    trainer.fit(model, data, ckpt_path="last")
    return digest(model.state_dict().values())


def orbax(uri, env, die):
    import jax.numpy as jnp
    import orbax.checkpoint as ocp

    run, state = tfvfs.Run(uri, keep=2, env=env), {"w": jnp.arange(4.0)}
    with ocp.StandardCheckpointer() as checkpointer:
        if (first := run.latest()) is not None:
            with run.local_path() as path:
                state = checkpointer.restore(path, state)
        for step in range((first or 0) + 2, 8, 2):
            state = {"w": jnp.sin(state["w"]) + step}
            with run.local_path(step, "w") as path:
                checkpointer.save(path, state, force=True)
                checkpointer.wait_until_finished()
                die(step)
    return digest(state.values())


def rank_of_a_sharded_job(uri, env, rank, ranks, rendezvous, report):
    """FSDP and Adam. ``report`` is told of each step, and at the end of the digest."""
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=ranks)
    saving, pending = dist.new_group(backend="gloo"), None
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 501), torch.nn.Tanh(), torch.nn.Linear(501, 3))
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (ranks,)))
    optimizer, run = torch.optim.Adam(model.parameters()), tfvfs.Run(uri, keep=2, env=env)

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    saved = state()  # It makes Adam's state, by a step with no gradient.
    if (first := run.latest()) is not None:
        dcp.load(saved, storage_reader=run.storage_reader(first))
        parts = {"model_state_dict": saved["model"], "optim_state_dict": saved["optimizer"]}
        set_state_dict(model, optimizer, **parts)
    for step in range((first or 0) + 1, 13):
        batch = torch.rand(4, 300, generator=torch.Generator().manual_seed(step * 10 + rank))
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if pending:
            pending.result()
        writer = run.storage_writer(step)
        pending = dcp.async_save(state(), storage_writer=writer, process_group=saving)
        report(step)
    if pending:
        pending.result()
    report(digest(one.full_tensor().detach() for one in model.parameters()))
