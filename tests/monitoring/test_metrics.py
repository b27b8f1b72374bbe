import json
import logging
import random
from concurrent.futures import ThreadPoolExecutor

import prometheus_client
import pytest

import tfvfs
from tfvfs import monitoring
from tfvfs.formats import histogram_proto


def test_cells_lose_nothing_between_threads():
    counter = monitoring.Counter("test_threads_count", labels=["side"])
    sampler = monitoring.Sampler("test_threads_sample", buckets=[1])

    def work(number):
        for _ in range(5000):
            counter.cell("ab"[number % 2]).add()
            sampler.cell().add(number % 2)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert counter.values() == {("a",): 20_000, ("b",): 20_000}
    assert sampler.cell().value().counts == (20_000, 20_000)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: monitoring.Counter("not a name"),
        lambda: monitoring.Counter("test_misuse", labels=["one"]).cell(),
        lambda: monitoring.Counter("test_misuse", labels=["one"]).cell("x").add(-1),
        lambda: monitoring.Sampler("test_falling", buckets=[2, 1]),
        lambda: monitoring.Sampler("test_nan", buckets=[1]).cell().add(float("nan")),
        lambda: monitoring.exponential_buckets(1, 1, 3),
    ],
)
def test_misuse_is_invalid(misuse):
    with pytest.raises(tfvfs.InvalidArgumentError):
        misuse()


def test_one_name_has_one_shape():
    monitoring.Counter("test_shape")
    with pytest.raises(tfvfs.AlreadyExistsError):
        monitoring.Gauge("test_shape")


@pytest.mark.parametrize("count", [0, 200])
def test_a_cell_gives_the_proto_that_tensorflows_sampler_does(tf, count):
    from tensorflow.python.eager import monitoring as native

    sampler = native.Sampler(f"/test/{count}", native.ExponentialBuckets(1, 2, 5), "")
    theirs = sampler.get_cell()
    ours = monitoring.Sampler("test_proto", buckets=monitoring.exponential_buckets(1, 2, 5)).cell()
    rng = random.Random(0)
    for sample in [rng.choice([1, 4, 16, rng.uniform(-5, 40)]) for _ in range(count)]:
        theirs.add(sample)
        ours.add(sample)
    assert (
        type(theirs.value()).FromString(histogram_proto(ours).SerializeToString()) == theirs.value()
    )


def test_stats_agree_with_what_the_server_saw(s3, caplog):
    caplog.set_level(logging.INFO, "tfvfs")
    env = s3.new_env()
    s3.proxy.inject("PUT", status=503)
    env.write_bytes(s3.uri("f"), bytes(1000))
    env.read_bytes(s3.uri("f"))
    env.read_bytes(s3.uri("f"))
    stats = json.loads(json.dumps(env.stats(), allow_nan=False))
    scheme = stats["schemes"]["s3"]
    assert sum(scheme["requests"].values()) == len(s3.proxy.requests)
    assert (scheme["retries"], scheme["errors"]) == (1, {"UNAVAILABLE": 1})
    assert (scheme["bytes_read"], scheme["bytes_written"]) == (1000, 1000)
    assert sum(scheme["latency"]["read"]["below"].values()) == scheme["calls"]["read"] == 2
    assert (stats["cache"]["hits"], stats["cache"]["misses"]) == (1, 1)
    assert "will try again" in caplog.text and "SlowDown" in caplog.text


def test_a_plugins_metrics_are_in_stats_and_in_prometheus_beside_ours(s3):
    depth = monitoring.Gauge("test_queue_depth", "Waiting jobs.", ["queue"])
    depth.cell("main").set(lambda: 7)
    waits = monitoring.Sampler("test_wait_seconds", buckets=[1, 2])
    waits.cell().add(1.5)
    assert s3.env.stats()["metrics"]["test_queue_depth"] == [
        {"labels": {"queue": "main"}, "value": 7}
    ]
    registry = prometheus_client.CollectorRegistry()
    registry.register(monitoring.PrometheusCollector())
    text = prometheus_client.generate_latest(registry).decode()
    for line in (
        'test_queue_depth{queue="main"} 7.0',
        'test_wait_seconds_bucket{le="2.0"} 1.0',
        'tfvfs_requests_total{operation="put_object",scheme="s3"}',
        'tfvfs_cache_blocks_total{event="hits"}',
    ):
        assert line in text
