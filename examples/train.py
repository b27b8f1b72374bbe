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
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    with tfvfs.Run(run, keep=2) as steps:
        # This raises if S3 cannot be reached, so an outage never restarts the job from nothing.
        if (last := steps.latest()) is None:
            points = Points(data)
        else:
            state = steps.load(last)
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_rng_state(state["rng"])
            points = Points(state["data"])
            print(f"resuming after epoch {last}", flush=True)

        loader = torch.utils.data.DataLoader(points, 16, shuffle=True, num_workers=2)
        for epoch in range((last or 0) + 1, epochs + 1):
            for values, labels in loader:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(values), labels)
                loss.backward()
                optimizer.step()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            steps.save(epoch, {**state, "rng": torch.get_rng_state(), "data": points})
            print(f"epoch {epoch}: loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the folder of samples")
    parser.add_argument("run", help="the folder for checkpoints")
    parser.add_argument("--epochs", type=int, default=6)
    train(**vars(parser.parse_args()))
