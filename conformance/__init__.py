"""The suite that any driver can be put through, from Python or from pytest."""

from tfvfs.conformance._pytest_suite import Suite, Target
from tfvfs.conformance._report import Report, Result
from tfvfs.conformance._runner import run

__all__ = ["Report", "Result", "Suite", "Target", "run"]
