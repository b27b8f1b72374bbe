"""What some tests need beyond Python. Without it they skip, except in CI, where they fail."""

import importlib
import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"


def missing(reason):
    if os.environ.get("TFVFS_REQUIRE_ALL") == "1":
        pytest.fail(f"{reason}, and TFVFS_REQUIRE_ALL=1 forbids skipping")
    pytest.skip(reason)


def corpus_cases(*kinds):
    """The names of the corpus's cases. Without a corpus, one name for the fixture to skip on."""
    names = [
        path.parent.name
        for path in sorted(CORPUS.glob("*/expected.json"))
        if not kinds or json.loads(path.read_text())["kind"] in kinds
    ]
    return names or ["no-corpus"]


def need(*modules):
    """Imports them."""
    try:
        return [importlib.import_module(name) for name in modules]
    except ImportError as error:
        return missing(f"{error.name} is not installed (it is in the extra `frameworks`)")
