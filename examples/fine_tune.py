"""Read a checkpoint, fine-tune it for a few steps, and save one that TensorFlow restores.

    python examples/fine_tune.py s3://bucket/run s3://bucket/tuned/ckpt-8

The checkpoint is that of examples/data/run: a hidden layer `dense` and an output layer `logits`.
The data is made up. TensorFlow need not be installed.
"""

import argparse

import numpy as np

import tfvfs
from tfvfs import runtime

WEIGHTS = ("dense/kernel", "dense/bias", "logits/kernel", "logits/bias")


def fine_tune(source, prefix, steps=20, rate=0.1):
    arrays = tfvfs.load_checkpoint(source).read_all()
    context = runtime.Context()
    weights = [runtime.Variable(context, arrays[name], name=name) for name in WEIGHTS]
    kernel, bias, out_kernel, out_bias = weights

    random = np.random.default_rng(0)
    features = context.constant(random.normal(size=(32, kernel.shape[0])), np.float32)
    labels = random.integers(out_bias.shape[0], size=32)

    for step in range(steps):
        with runtime.GradientTape() as tape:
            [hidden] = context.execute("Relu", [features @ kernel + bias])
            logits = hidden @ out_kernel + out_bias
            losses, _ = context.execute("SparseSoftmaxCrossEntropyWithLogits", [logits, labels])
            [loss] = context.execute("Mean", [losses, 0])
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(rate * gradient)
        print(f"step {step}: loss {float(loss):.4f}")

    arrays |= {weight.name: weight.numpy() for weight in weights}
    arrays["global_step"] = arrays["global_step"] + steps
    print("saved", tfvfs.save_checkpoint(prefix, arrays))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a checkpoint's prefix or folder")
    parser.add_argument("prefix", help="where to save the new checkpoint")
    fine_tune(**vars(parser.parse_args()))
