"""Every case, the plainest first, so that the first failure is the easiest one to understand."""

from tfvfs.conformance._cases import (
    capabilities,
    directories,
    failures,
    freshness,
    looking,
    names,
    object_stores,
    reading,
    refusals,
    scale,
    sequences,
    transfers,
    writing,
)

CASES = (
    *looking.cases,
    *reading.cases,
    *writing.cases,
    *directories.cases,
    *transfers.cases,
    *refusals.cases,
    *names.cases,
    *freshness.cases,
    *capabilities.cases,
    *object_stores.cases,
    *failures.cases,
    *scale.cases,
    *sequences.cases,
)
