"""The suite as a pytest class. Nothing here imports pytest until pytest calls it."""

from typing import Any

from tfvfs._system import Uri
from tfvfs.conformance._case import Case
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._report import reason
from tfvfs.conformance._runner import Runner
from tfvfs.conformance._target import Target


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
        report = Runner(target).run([conformance_case])
        if report.failures:
            pytest.fail("\n\n".join(map(str, report.failures)), pytrace=False)
        if report.expected_failures:
            pytest.xfail(report.expected_failures[0].excuse)
        if report.left_out:
            pytest.skip(f"left out because {report.left_out[0][1]}")
        if report.skipped:
            pytest.skip(reason(report.skipped[0].lacks))
