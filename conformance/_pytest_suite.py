"""The suite as a pytest class. Nothing here imports pytest until pytest calls it."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator
from typing import Any

from tfvfs._system import Uri, scheme_of, uri_text
from tfvfs.conformance._case import Case
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._result import reason
from tfvfs.conformance._runner import Runner
from tfvfs.conformance._target import Target
from tfvfs.plugins._internal import scheme_at
from tfvfs.status import StatusError


class Suite:
    """Subclass it as ``Test...``, with a fixture ``target`` that gives a ``Target`` or a URI.

    Each case becomes a test. On an object store it runs with and without the option ``strict``.
    """

    def pytest_generate_tests(self, metafunc: Any) -> None:
        """Makes a test of each case. pytest calls it."""
        if "conformance_case" in metafunc.fixturenames:
            metafunc.parametrize("conformance_case", CASES, ids=[case.name for case in CASES])

    def test_conformance(self, target: Target | Uri, conformance_case: Case) -> None:
        """Runs one case on the target."""
        import pytest

        if not isinstance(target, Target):
            target = Target(target)
        with _for_one_case(target) as own:
            report = Runner(own, [conformance_case]).run()
        if report.failures:
            pytest.fail("\n\n".join(map(str, report.failures)), pytrace=False)
        if report.expected_failures:
            pytest.xfail(report.expected_failures[0].excuse)
        if why := dict(report.left_out).get(conformance_case.name):
            pytest.skip(f"left out because {why}")
        if report.skipped:
            pytest.skip(reason(report.skipped[0].lacks))


@contextlib.contextmanager
def _for_one_case(target: Target) -> Iterator[Target]:
    """A fixture may make an Env for each case, and close none. So a driver that the Env has not
    started is started in a copy of it, which is closed."""
    copy, uri = None, uri_text(target.uri)
    with contextlib.suppress(StatusError):  # The run reports it.
        if target.env is not None and not (scheme := scheme_at(target.env, uri)).is_used:
            if isinstance(scheme.factory(), type):
                copy = target.env.with_options(scheme_of(uri))
            else:  # Its object may be shared, so only those of earlier fixtures can be freed.
                gc.collect()
    with copy or contextlib.nullcontext():
        yield dataclasses.replace(target, env=copy or target.env)
