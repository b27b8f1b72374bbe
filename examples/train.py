"""Trains a small PyTorch model from files on S3, and resumes where an earlier run stopped.

    python examples/train.py s3://bucket/points s3://bucket/run

Each file under the first URI holds 8 float32 values, and its folder's name is its label.
"""

import argparse

import numpy as np
import torch

import tfvfs


class Points(tfvfs.FileSet):
    def __getitem__(self, index):
        values = np.frombuffer(super().__getitem__(index), np.float32)
        return torch.tensor(values), int(self.uris[index].split("/")[-2])


def train(data, run, epochs):
    torch.manual_seed(0)
    model, first = torch.nn.Linear(8, 2), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    # This raises if S3 cannot be reached, so an outage never restarts the job from nothing.
    if latest := tfvfs.latest_checkpoint(run):
        saved = tfvfs.load_checkpoint(latest)
        model.load_state_dict({name: torch.tensor(saved[name]) for name in model.state_dict()})
        for name, parameter in model.named_parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.tensor(saved[f"momentum/{name}"])
        first = int(saved["epoch"]) + 1
        print(f"resuming from {latest}", flush=True)

    loader = torch.utils.data.DataLoader(Points(data), 16, shuffle=True, num_workers=2)
    for epoch in range(first, epochs):
        torch.manual_seed(epoch)  # The same order, whether or not the job was interrupted.
        for values, labels in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(values), labels)
            loss.backward()
            optimizer.step()
        tensors = {**model.state_dict(), "epoch": epoch}
        for name, parameter in model.named_parameters():
            tensors[f"momentum/{name}"] = optimizer.state[parameter]["momentum_buffer"]
        uri = f"{run}/epoch-{epoch}.safetensors"
        tfvfs.save_checkpoint(uri, tensors, format="safetensors", overwrite=True, max_to_keep=2)
        print(f"epoch {epoch}: loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the folder of samples")
    parser.add_argument("run", help="the folder for checkpoints")
    parser.add_argument("--epochs", type=int, default=6)
    train(**vars(parser.parse_args()))
