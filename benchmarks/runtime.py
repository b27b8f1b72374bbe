"""The runtime against TensorFlow, interleaved: a process's first result, and a warm ResNet50."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


def open_ours(path, kind, run):
    from tfvfs import runtime

    session, names = runtime.load(path), list(run["fetches"])
    if run["signature"]:
        return lambda feeds: session.call(run["signature"], feeds)
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def open_theirs(path, kind, run):
    import tensorflow as tf

    v1 = tf.compat.v1
    inputs, names = ({name: name for name in run[part]} for part in ("feeds", "fetches"))
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        if kind == "saved_model":
            # The session's loader does less than tf.saved_model.load, which fails on some.
            signatures = v1.saved_model.load(session, ["serve"], path).signature_def
            if run["signature"]:
                signature = signatures[run["signature"]]
                inputs = {key: signature.inputs[key].name for key in inputs}
                names = {key: signature.outputs[key].name for key in names}
        elif kind == "metagraph":
            saver = v1.train.import_meta_graph(path, clear_devices=True)
            if saver:
                saver.restore(session, path.removesuffix(".meta"))
        elif path.endswith(".pbtxt"):
            from google.protobuf import text_format

            tf.import_graph_def(text_format.Parse(Path(path).read_text(), v1.GraphDef()), name="")
        else:
            tf.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
    return lambda feeds: session.run(names, {inputs[key]: x for key, x in feeds.items()})


CLIENTS = {"tfvfs": open_ours, "tensorflow": open_theirs}


def child(client, folder, repeats):
    """Prints when the first result came, and the median time of the warm runs."""
    case = json.loads((folder / "expected.json").read_text())
    run = case["runs"][0]
    feeds = {key: np.load(folder / file) for key, file in run["feeds"].items()}
    model = CLIENTS[client](str(folder / case["path"]), case["kind"], run)
    results, times = model(feeds), []
    first = time.time()
    for _ in range(repeats):
        start = time.perf_counter()
        results = model(feeds)
        times.append(time.perf_counter() - start)
    for key, file in run["fetches"].items():
        wanted = np.load(folder / file)
        got = np.asarray(results[key]).astype(wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)
        else:
            np.testing.assert_array_equal(got, wanted)
    print(json.dumps({"first": first, "warm": statistics.median(times or [0])}))


def measure(folder, key, rounds, repeats=0):
    """Our median and TensorFlow's, in seconds."""
    seconds = {client: [] for client in CLIENTS}
    for _ in range(rounds):
        for client in CLIENTS:
            command = [sys.executable, "-m", "benchmarks.runtime", "--child", client]
            start = time.time()
            done = subprocess.run([*command, folder, str(repeats)], capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{client} failed at {folder.name}:\n{done.stderr}")
            value = json.loads(done.stdout.splitlines()[-1])[key]
            seconds[client].append(value - start if key == "first" else value)
    return [statistics.median(values) for values in seconds.values()]


def first_results(names, rounds):
    if not CORPUS.is_dir():
        print("The corpus is not at ../shared/corpus, so first results are not measured.")
        return
    print("| first result | tfvfs, s | TensorFlow, s | times sooner |\n|---|---|---|---|")
    ratios = []
    for path in sorted(CORPUS.glob("*/expected.json")):
        if json.loads(path.read_text()).get("runs") and (not names or path.parent.name in names):
            ours, theirs = measure(path.parent, "first", rounds)
            ratios.append(theirs / ours)
            print(
                f"| {path.parent.name} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.1f} |", flush=True
            )
    if ratios:
        print(
            f"\nMedian {statistics.median(ratios):.1f}, least {min(ratios):.1f}; "
            f"{sum(ratio >= 10 for ratio in ratios)} of {len(ratios)} meet the target of 10.\n"
        )


def warm_resnet(rounds):
    from tests.runtime.keras_models import export

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        x, y = export("ResNet50", folder / "model", 224)
        np.save(folder / "x.npy", x[:1])
        np.save(folder / "y.npy", y[:1])
        run = {"signature": "serving_default", "feeds": {"x": "x.npy"}, "fetches": {"y": "y.npy"}}
        case = {"kind": "saved_model", "path": "model", "runs": [run]}
        (folder / "expected.json").write_text(json.dumps(case))
        ours, theirs = measure(folder, "warm", rounds, repeats=20)
    print(
        f"Warm ResNet50, one 224x224 image: tfvfs {ours * 1e3:.0f} ms, TensorFlow "
        f"{theirs * 1e3:.0f} ms, {ours / theirs:.2f} times its time; the target is at most 3."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="corpus cases, or resnet50; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if arguments.child:
        client, folder, repeats = arguments.child
        child(client, Path(folder), int(repeats))
        return
    if arguments.models != ["resnet50"]:
        first_results(arguments.models, arguments.rounds)
    if not arguments.models or "resnet50" in arguments.models:
        warm_resnet(arguments.rounds)


if __name__ == "__main__":
    main()
