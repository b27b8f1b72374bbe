import subprocess
import sys
import tomllib

import tfvfs
from tests.api.test_architecture import FOLDERS
from tests.requirements import ROOT
from tfvfs import formats


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [
        ".".join(["tfvfs", *path.parent.relative_to(ROOT).parts])
        .replace("tfvfs.api", "tfvfs")
        .replace(".system", "._system")
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(listed) == sorted(found)


def test_importing_and_local_io_load_no_heavy_package(tmp_path):
    program = (
        "import sys, tfvfs; tfvfs.write_bytes('f', b'x'); tfvfs.read_bytes('f'); "
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "tfvfs" in loaded.split()
    assert not {"numpy", "botocore", "fsspec", "tensorflow", "click"} & set(loaded.split())
    assert "protobuf" not in loaded


def test_every_public_name_resolves():
    assert all(getattr(tfvfs, name) for name in tfvfs.__all__)
    assert not hasattr(tfvfs, "no_such_name")
    assert all(getattr(formats, name) for name in formats.__all__)
    assert not hasattr(formats, "no_such_name") and set(formats.__all__) <= set(dir(formats))
