"""The built-in drivers pass the whole suite, which leaves the store as it found it."""

import pytest

from tfvfs import conformance

PROVEN = {"conditional_reads", "survives_fork"}
RACED = {"consistent_reads", "atomic_writes", "exclusive_create", "conditional_writes"}
OWN = {"local": RACED, "memory": RACED, "moto": {"object_store"}, "minio": RACED | {"object_store"}}


@pytest.mark.usefixtures("batch")
def test_a_built_in_driver_passes_and_bystanders_are_untouched(store):
    store.env.create_dir(store.uri("0000"))
    bystanders = {"0000/file": b"one", "tfvfs-conformance-": b"two"}
    for name, data in bystanders.items():
        store.env.write_bytes(store.uri(name), data)
    before = {name: store.env.stat(store.uri(name)) for name in bystanders}

    # moto checks a condition and writes in two steps, and under load the suite finds that out.
    skip = ["races/*", "jobs/rival_*", "instances/conditions"] if store.kind == "moto" else ()
    report = conformance.run(store.root, env=store.env, skip=skip)

    if not report.passed:
        pytest.fail(str(report), pytrace=False)
    assert PROVEN | OWN[store.kind] <= set(report.proven)
    assert store.env.get_children(store.root) == ["0000", "tfvfs-conformance-"]
    assert {name: store.env.stat(store.uri(name)) for name in bystanders} == before
    modes = {result.mode for result in report.results}
    if store.kind in ("moto", "minio"):
        assert modes == {"default", "strict"}
        assert store.keys() == ["0000/", *bystanders]
        assert store.uploads() == []
        assert store.env.get_configuration("s3", "strict") is False
    else:
        assert modes == {""}
