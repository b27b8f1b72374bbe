"""How a driver with a bug is listed, and what the suite must say of it."""

import fnmatch

import pytest

from tests.conformance.drivers import serving
from tfvfs import conformance
from tfvfs.filesystems import Writer


class Bugs(list):
    def caught_by(self, case, rule):
        def add(driver):
            self.append(pytest.param(driver, case, rule, id=driver.__name__))
            return driver

        return add


def expect_failure(driver, case, rule, **options):
    # A race is found by chance. A thorough run goes on for longer, and ends as soon as it is.
    options.setdefault("thorough", case.startswith("races/"))
    report = conformance.run("lab://scratch", env=serving(driver), only=case, **options)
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
