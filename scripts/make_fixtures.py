"""Write the checkpoint and the graph in examples/data/ with real TensorFlow.

Install the ``oracle`` extra first. The values are seeded, so one version of TensorFlow always
writes the same bytes.
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

DATA = Path(__file__).resolve().parent.parent / "examples" / "data"
STEP = 7
v1 = tf.compat.v1


def classifier() -> None:
    """Build a two-layer network from 8x8 images to ten digits in the default graph."""
    random = np.random.default_rng(STEP)

    def layer(name: str, x: tf.Tensor, units: int) -> tf.Tensor:
        with v1.variable_scope(name):
            kernel, bias = (
                v1.get_variable(part, initializer=random.normal(0, 0.1, shape).astype("float32"))
                for part, shape in [("kernel", (x.shape[1], units)), ("bias", (units,))]
            )
            return tf.nn.bias_add(tf.matmul(x, kernel), bias)

    pixels = v1.placeholder(tf.float32, [None, 64], name="pixels")
    hidden = tf.nn.relu(layer("dense", pixels, 48))
    tf.nn.softmax(layer("logits", hidden, 10), name="probabilities")
    digits = "zero one two three four five six seven eight nine"
    v1.get_variable("labels", initializer=digits.split(), trainable=False)
    v1.get_variable("global_step", initializer=np.int64(STEP), trainable=False)


def main() -> None:
    run = DATA / "run"
    shutil.rmtree(run, ignore_errors=True)
    run.mkdir(parents=True)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        classifier()
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(save_relative_paths=True)
        saver.save(session, str(run / "ckpt"), global_step=STEP, write_meta_graph=False)
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), ["probabilities"]
        )
    (DATA / "graph.pb").write_bytes(frozen.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
