"""The suite that any driver can be put through, from Python or from pytest."""

from tfvfs.conformance._exported import export
from tfvfs.conformance._pytest_suite import Suite
from tfvfs.conformance._report import Report
from tfvfs.conformance._result import Result
from tfvfs.conformance._runner import run
from tfvfs.conformance._selection import list_cases
from tfvfs.conformance._target import Hooks, Target

__all__ = ["Hooks", "Report", "Result", "Suite", "Target", "export", "list_cases", "run"]
