"""Real trainers, killed and resumed, end with the weights of a job that never was."""

import json

import pytest

from tests.libraries.test_install import need, run
from tests.stores import PluginStore

START = """
    import json, multiprocessing, os, random, signal, time
    from tests.libraries import jobs
    env.load_plugin({plugin.plugin!r})
    env.set_configuration("sqlite", "database", {plugin.options[database]!r})
    roots, fork = [root, {plugin.root!r}], multiprocessing.get_context("fork")
"""


def results_of(code, new_store, tmp_path):
    """Each job is forked from one process, since importing its library takes most of the time."""
    run(new_store("minio"), START.format(plugin=PluginStore(tmp_path)) + code, tmp_path)
    return json.loads((tmp_path / "results.json").read_text())


@pytest.mark.parametrize(
    ("job", "modules"),
    [
        ("hugging_face", "transformers.trainer transformers.models.bert.modeling_bert accelerate"),
        ("lightning", "lightning torch._dynamo"),
        ("orbax", "orbax.checkpoint"),
    ],
)
def test_a_library_that_is_killed_as_it_saves_resumes(new_store, tmp_path, job, modules):
    need(*(name.partition(".")[0] for name in modules.split()))
    code = f"""
    import {", ".join(modules.split())}

    def attempt(uri, fatal):
        told = fork.SimpleQueue()
        def die(step):
            told.put(step)
            if step == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
        (process := fork.Process(target=lambda: told.put(jobs.{job}(uri, env, die)))).start()
        process.join()
        told.put(None)
        return list(dict.fromkeys(iter(told.get, None)))

    results = [attempt(root + "/whole", None)]
    results += [attempt(top + "/killed", fatal) for top in roots for fatal in (4, None)]
    json.dump(results, open("results.json", "w"))
    """
    whole, *attempts = results_of(code, new_store, tmp_path)
    assert whole[:3] == [2, 4, 6] and attempts == [[2, 4], whole[1:]] * 2


def test_two_ranks_that_are_killed_at_random_end_as_if_they_never_were(new_store, tmp_path):
    need("torch")
    code = """
    import torch._dynamo, torch.distributed.checkpoint.state_dict, torch.distributed.fsdp
    import tfvfs._dcp.reading
    rng = random.Random(0)

    def attempt(uri, ranks=2, kills=False):
        heard, told = fork.Pipe(False)
        place = os.path.abspath(f"meeting-{time.time_ns()}")
        reports = [told.send, lambda step: None]
        job = jobs.rank_of_a_sharded_job
        processes = [
            fork.Process(target=job, args=(uri, env, r, ranks, place, report))
            for r, report in enumerate(reports[:ranks])
        ]
        for process in processes:
            process.start()
        told.close()
        for _ in range(rng.randint(1, 3) if kills else 99):
            if isinstance(last := heard.recv(), str):
                break
        time.sleep(rng.random() * 0.15 * kills)
        for process in rng.sample(processes, ranks):
            process.kill()
            process.join()
            time.sleep(rng.random() * 0.05)
        return last

    results = {"digests": [attempt(root + "/whole")], "resumed from": [], "left": []}
    for top in roots:
        for _ in range(4):
            attempt(top + "/killed", kills=True)
            results["resumed from"].append(tfvfs.Run(top + "/killed", env=env).latest())
        results["digests"] += [attempt(top + "/killed"), attempt(top + "/killed", ranks=1)]
        results["left"].append(env.get_children(top + "/killed"))
    json.dump(results, open("results.json", "w"))
    """
    results = results_of(code, new_store, tmp_path)
    assert len(results["digests"]) == 5 and len(set(results["digests"])) == 1
    assert len(set(results["resumed from"])) > 2
    assert results["left"] == [["step-11", "step-12"]] * 2


def test_a_library_that_takes_a_uri_for_a_local_path_is_told_on(new_store, tmp_path):
    code = """
        import logging, os, sys
        logging.basicConfig(stream=sys.stdout)
        tfvfs.install("s3", env=env)
        os.makedirs(os.path.abspath(root))
    """
    assert run(new_store("moto"), code, tmp_path).count("NOTHING IS UPLOADED") == 1
