"""tfvfs against its peers, interleaved, each run in a fresh process, with the bytes checked."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import certifi

from benchmarks import data
from benchmarks.jobs import JOBS
from benchmarks.relay import relayed
from tests import servers
from tests.certificates import Authority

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
        client: {key: statistics.median(r[key] for r in results) for key in results[0]}
        for client, results in runs.items()
    }


def compare(name, medians):
    ours = medians["tfvfs"]
    peer = min(JOBS[name].peers, key=lambda client: medians[client]["seconds"])
    theirs, job = medians[peer], JOBS[name]
    ratio = theirs["seconds"] / ours["seconds"]
    target = "" if job.target is None else f"{job.target:.3g}{', missed' * (ratio < job.target)}"
    print(
        f"| {job.title} | {ours['seconds']:.3f} | {peer} {theirs['seconds']:.3f} "
        f"| **{ratio:.2f}** | {target} | {ours['cpu']:.2f} / {theirs['cpu']:.2f} "
        f"| {int(ours['memory']) >> 20} / {int(theirs['memory']) >> 20} |",
        flush=True,
    )
    if ours["figure"]:
        shares = ", ".join(f"{client} {one['figure']:.0%}" for client, one in medians.items())
        print(f"The thread keeps of its speed: {shares}")
    return ratio


def trust(authority):
    """Every client gets the usual bundle, which takes time to parse, and our authority in it."""
    with authority.bundle.open("ab") as bundle:
        bundle.write(Path(certifi.where()).read_bytes())
    for name in ("AWS_CA_BUNDLE", "SSL_CERT_FILE", "TENSORSTORE_CA_BUNDLE"):
        os.environ[name] = str(authority.bundle)


def draw(ratios, path):
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tfvfs"})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(9, 0.36 * len(ratios) + 1), layout="constrained")
    titles = [JOBS[name].title.replace("`", "") for name in ratios]
    axes.barh(titles, [ratio - 1 for ratio in ratios.values()], left=1, color="#3b75af")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="the best peer's time over ours (right is faster)")
    axes.set_xticks(ticks := [0.2, 0.5, 1, 2, 5, 10, 20], [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--network", choices=["relay", "direct", "both"], default="relay")
    parser.add_argument("--chart", metavar="FILE", help="draw the first table's ratios")
    parser.add_argument("--all-peers", action="store_true", help="print every peer's time too")
    arguments = parser.parse_args()
    servers.isolate_environment()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with contextlib.ExitStack() as stack:
        folder, storage, keys = (
            stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(3)
        )
        trust(authority := Authority(Path(keys)))
        server = stack.enter_context(servers.minio_server(storage, authority))
        data.prepare(folder, server, BUCKET)
        os.sync()
        endpoints = {"relay": stack.enter_context(relayed(server)), "direct": server.endpoint}
        networks = [n for n in endpoints if arguments.network in (n, "both")]
        for network in networks:
            print(
                f"\n| job ({network}) | tfvfs, s | best peer, s | ratio | target "
                "| CPU s, ours / theirs | peak MiB, ours / theirs |"
            )
            print("|---|---|---|---|---|---|---|")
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
