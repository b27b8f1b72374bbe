"""Generate the code in formats/_protos/ from the .proto files there.

Run it in an environment of its own, with the compiler of the oldest protobuf that we support:
generated code loads on later runtimes, never on earlier ones.

    pip install grpcio-tools==1.62.3 mypy-protobuf==3.6.0 "setuptools<81"
    python scripts/make_protos.py
"""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

COMPILER = "1.62.3"
PROTOS = Path(__file__).resolve().parent.parent / "formats" / "_protos"
# A file's path is both its name in protobuf's process-wide pool and its Python module.
INSTALLED = Path("tfvfs/formats/_protos")


def main() -> None:
    if version("grpcio-tools") != COMPILER:
        sys.exit(f"this needs grpcio-tools=={COMPILER}, whose code loads on protobuf 4.25")
    stub_writer = Path(sysconfig.get_path("scripts")) / "protoc-gen-mypy"
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch) / INSTALLED
        staged.mkdir(parents=True)
        sources = sorted(PROTOS.glob("*.proto"))
        for source in sources:
            shutil.copy(source, staged)
        options = ["-I.", "--python_out=.", f"--plugin={stub_writer}", "--mypy_out=quiet:."]
        names = [(INSTALLED / source.name).as_posix() for source in sources]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options, *names], cwd=scratch, check=True
        )
        for generated in staged.glob("*_pb2.py*"):
            shutil.copy(generated, PROTOS)


if __name__ == "__main__":
    main()
