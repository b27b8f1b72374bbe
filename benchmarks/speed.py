"""tfvfs against its peers, interleaved, each run in a fresh process, with the bytes checked."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import data
from benchmarks.jobs import JOBS
from benchmarks.relay import relayed
from tests import servers

BUCKET = "benchmark"


def run(job, client, setting):
    command = [sys.executable, "-m", "benchmarks.jobs", job, client, *setting]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{client} failed at {job}:\n{result.stderr}")
    return json.loads(result.stdout)


def measure(name, setting, rounds):
    """Each client's median. A peer that is far behind after one round is not run again."""
    runs = {client: [] for client in ["tfvfs", *JOBS[name].peers]}
    racing = list(runs)
    for _ in range(rounds):
        for client in racing:
            runs[client].append(run(name, client, setting))
        best = {client: min(r["seconds"] for r in runs[client]) for client in racing}
        racing = [c for c in racing if c == "tfvfs" or best[c] < 1.5 * min([*best.values()][1:])]
    return {
        client: {key: statistics.median(r[key] for r in results) for key in ("seconds", "memory")}
        for client, results in runs.items()
    }


def compare(name, medians):
    ours = medians["tfvfs"]
    peer = min(JOBS[name].peers, key=lambda client: medians[client]["seconds"])
    theirs, job = medians[peer], JOBS[name]
    ratio = theirs["seconds"] / ours["seconds"]
    print(
        f"| {job.title} | {ours['seconds']:.3f} | {peer} {theirs['seconds']:.3f} "
        f"| **{ratio:.2f}** | {job.target:.3g}{'' if ratio >= job.target else ', missed'} "
        f"| {int(ours['memory']) >> 20} / {int(theirs['memory']) >> 20} |",
        flush=True,
    )
    return ratio


def draw(ratios, path):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tfvfs"})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(9, 0.36 * len(ratios) + 1), layout="constrained")
    titles = [JOBS[name].title.replace("`", "") for name in ratios]
    axes.barh(titles, [ratio - 1 for ratio in ratios.values()], left=1, color="#3b75af")
    axes.scatter(
        [JOBS[name].target for name in ratios], titles, marker="|", s=300, c="k", label="target"
    )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="the best peer's time over ours (right is faster)")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--network", choices=["relay", "direct", "both"], default="both")
    parser.add_argument("--chart", metavar="FILE", help="draw the first table's ratios")
    parser.add_argument("--all-peers", action="store_true", help="print every peer's time too")
    arguments = parser.parse_args()
    servers.isolate_environment()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with contextlib.ExitStack() as stack:
        folder, storage = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2))
        server = stack.enter_context(servers.minio_server(storage))
        data.prepare(folder, server, BUCKET)
        os.sync()
        endpoints = {"relay": stack.enter_context(relayed(server)), "direct": server.endpoint}
        networks = [n for n in endpoints if arguments.network in (n, "both")]
        for network in networks:
            print(
                f"\n| job ({network}) | tfvfs, s | best peer, s | ratio | target "
                "| peak MiB, ours / theirs |"
            )
            print("|---|---|---|---|---|---|")
            ratios = {}
            for name in arguments.jobs or JOBS:
                if JOBS[name].remote or network == networks[0]:
                    medians = measure(name, (endpoints[network], BUCKET, folder), arguments.rounds)
                    ratios[name] = compare(name, medians)
                    if arguments.all_peers:
                        print({client: round(m["seconds"], 3) for client, m in medians.items()})
            if arguments.chart and network == networks[0]:
                draw(ratios, arguments.chart)


if __name__ == "__main__":
    main()
