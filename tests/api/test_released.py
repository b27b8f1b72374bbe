"""A program that was written against the last release keeps working."""

import json
from pathlib import Path

import pytest

from tests.api import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def test_every_released_name_signature_and_flag_is_still_there():
    assert list(surface.breaks(RELEASED, surface.describe())) == []


@pytest.mark.parametrize(
    "now",
    [
        {},
        {"f": ["a POSITIONAL_OR_KEYWORD"]},
        {"f": ["renamed POSITIONAL_OR_KEYWORD", "b KEYWORD_ONLY=1"]},
        {"f": ["a POSITIONAL_OR_KEYWORD", "b KEYWORD_ONLY=2"]},
        {"f": ["a POSITIONAL_OR_KEYWORD", "b KEYWORD_ONLY=1", "required KEYWORD_ONLY"]},
        {"f": ["first POSITIONAL_OR_KEYWORD=1", "a POSITIONAL_OR_KEYWORD", "b KEYWORD_ONLY=1"]},
    ],
)
def test_each_kind_of_break_is_noticed(now):
    assert list(surface.breaks({"f": ["a POSITIONAL_OR_KEYWORD", "b KEYWORD_ONLY=1"]}, now))
