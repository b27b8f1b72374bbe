"""Builds the two C libraries where there is a compiler. All else is in pyproject.toml."""

import os

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname):
        if not fullname.endswith("_tfvfs"):
            return super().get_ext_filename(fullname)
        # TensorFlow loads it, not Python, so it gets a name that no importer takes for a module.
        return os.path.join(*fullname.split(".")) + ".plugin.so"

    def get_output_mapping(self):
        # An editable install would otherwise try to link a library that was not built.
        return {
            built: kept
            for built, kept in super().get_output_mapping().items()
            if os.path.exists(kept)
        }

    def get_outputs(self):
        return list(self.get_output_mapping()) if self.inplace else super().get_outputs()


library = Extension(
    "tfvfs.bridge._tfvfs",
    ["bridge/plugin.c"],
    extra_compile_args=["-std=gnu11", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    optional=True,
)
transport = Extension(
    "tfvfs.filesystems._drivers.s3.libcurl",
    ["filesystems/_drivers/s3/libcurl.c"],
    extra_compile_args=["-std=gnu11", "-pthread"],
    extra_link_args=["-pthread", "-ldl"],
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[library, transport], cmdclass={"build_ext": BuildLibrary})
