"""Runs the examples of the README and of each page, against moto. CI does so on the built wheel.

A page's Python blocks are one program. The ``tfvfs`` lines of its ``sh`` blocks follow, in the same
folder. A block after ``<!-- not run: why -->`` is left out.
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.requirements import ROOT

BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
ELSEWHERE = re.compile(r"\b(gs|gcs|abfss?|az|s?ftp|https?|tcp|hdfs)://")
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    found = [
        text
        for skip, kind, text in BLOCK.findall(page.read_text())
        if kind == language and not skip
    ]
    assert not any(map(ELSEWHERE.search, found)), "an example that is run must stay on loopback"
    return found


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("tfvfs ")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda page: page.name
)
@pytest.mark.usefixtures("batch")
def test_the_examples_run(page, s3, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for path in (ROOT / "examples/data").rglob("*"):
        if path.is_file():
            s3.env.copy_file(path, f"s3://{s3.bucket}/{path.relative_to(ROOT / 'examples/data')}")
    (tmp_path / "vault.py").write_text(blocks(ROOT / "docs/guides/plugin.md", "python")[0])

    def ours(text):
        return text.replace("s3://bucket", f"s3://{s3.bucket}")

    (tmp_path / "page.py").write_text(ours("\n".join(blocks(page, "python"))))
    lines = [shlex.split(ours(line), comments=True)[1:] for line in commands(page)]
    for arguments in [["page.py"], *(["-m", "tfvfs.cli", *line] for line in lines)]:
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=s3.environ,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{arguments}\n{result.stdout}\n{result.stderr}"


def test_a_job_that_is_killed_resumes_to_the_same_weights(tmp_path):
    command = [sys.executable, ROOT / "examples/kill_and_resume.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "resuming after epoch" in output and "the same weights" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert target.startswith("https:") or path.exists(), target
        if anchor and not target.startswith("https:"):
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
