"""How a driver with a bug is listed, and what the suite must say of it."""

import fnmatch
import importlib
from dataclasses import dataclass
from pathlib import Path

from tests.fakes import serving
from tfvfs import conformance
from tfvfs.filesystems import Writer

MIB = 1 << 20
BUGS = []


@dataclass
class Bug:
    driver: type
    case: str
    rule: str
    breaks: set
    options: dict


def caught_by(case, rule, *breaks, **options):
    """``rule`` is a part of the case's rule, and ``options`` are the driver's. A bug counts for the
    methods of its class, and for the capabilities and other methods in ``breaks``."""

    def add(driver):
        BUGS.append(Bug(driver, case, rule, {*breaks, *vars(driver)}, options))
        return driver

    return add


def all_bugs():
    for file in sorted(Path(__file__).with_name("bugs").glob("*.py")):
        importlib.import_module(f"tests.conformance.bugs.{file.stem}")
    return BUGS


def expect_failure(driver, case, rule, options=None, **choices):
    # A race is found by chance. A thorough run goes on for longer, and ends as soon as it is.
    is_a_race = case.startswith(("races/", "jobs/rival_", "instances/conditions"))
    thorough = is_a_race or "thorough" in conformance.list_cases(only=case)[0]["needs"]
    with serving(driver, **options or {}) as env:
        report = conformance.run("lab://scratch", env=env, only=case, thorough=thorough, **choices)
    assert not report.passed
    failure = report.failures[0]
    assert fnmatch.fnmatch(failure.case, case)
    assert rule in failure.rule, str(failure)
    assert failure.calls
    assert failure.expected != failure.seen
    return failure


class Pieces(Writer):
    def __init__(self, publish, keep=bytes):
        self.publish, self.keep, self.pieces = publish, keep, []

    def write(self, data):
        self.pieces.append(self.keep(data))

    def commit(self):
        return self.publish(self.pieces)

    def abort(self):
        self.pieces.clear()
