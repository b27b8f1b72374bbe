"""A small SavedModel and records for it, made without TensorFlow."""

import numpy as np

import tfvfs
from tfvfs.formats._protos.model_pb2 import SavedModel

FLOAT = {"type": "DT_FLOAT"}


def save_model(env, folder, weights, layers=1):
    """The signature gives ``y``: ``x`` taken ``layers`` times through tanh(x @ weights)."""
    shape = {"dim": [{"size": size} for size in weights.shape]}
    rows = {"dim": [{"size": -1}, {"size": len(weights)}]}
    value = {"dtype": "DT_FLOAT", "tensor_shape": shape, "tensor_content": weights.tobytes()}
    nodes = [
        {"name": "h0", "op": "Placeholder", "attr": {"dtype": FLOAT, "shape": {"shape": rows}}},
        {"name": "w", "op": "Const", "attr": {"dtype": FLOAT, "value": {"tensor": value}}},
    ]
    for n in range(layers):
        nodes.append(
            {"name": f"m{n}", "op": "MatMul", "input": [f"h{n}", "w"], "attr": {"T": FLOAT}}
        )
        nodes.append({"name": f"h{n + 1}", "op": "Tanh", "input": [f"m{n}"], "attr": {"T": FLOAT}})
    signature = {
        "inputs": {"x": {"name": "h0:0", "dtype": "DT_FLOAT", "tensor_shape": rows}},
        "outputs": {"y": {"name": f"h{layers}:0", "dtype": "DT_FLOAT"}},
    }
    graph = {
        "meta_info_def": {"tags": ["serve"]},
        "graph_def": {"node": nodes, "versions": {"producer": 1000}},
        "signature_def": {"serving_default": signature},
    }
    model = SavedModel(saved_model_schema_version=1, meta_graphs=[graph])
    env.recursively_create_dir(folder)
    env.write_bytes(f"{folder}/saved_model.pb", model.SerializeToString())


def save_rows(env, uri, rows, compression=None):
    with tfvfs.RecordWriter(uri, compression, env=env) as writer:
        for row in rows:
            writer.write(tfvfs.serialize_example({"x": row}))


def outputs_in(env, folder):
    parts = []
    for uri in env.get_matching_paths(f"{folder}/part-*"):
        with env.open(uri, "rb") as file:
            parts += filter(len, np.load(file).values())
    return np.concatenate(parts)
