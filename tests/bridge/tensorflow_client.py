"""The conformance suite, with TensorFlow as the client wherever its Python API has the call.

python -m tests.bridge.tensorflow_client URI [PLUGIN]
"""

import contextlib
import functools
import json
import sys

import tensorflow as tf
from tensorflow.python.lib.io import _pywrap_file_io as native

import tfvfs
from tfvfs import bridge, conformance
from tfvfs.status import error_class

CALLS = []


def through_tensorflow(method):
    @functools.wraps(method)
    def call(self, *arguments):
        owner = getattr(self, "env", self)
        scheme, bridged, _ = str(getattr(self, "uri", arguments and arguments[0])).partition("://")
        if not bridged or scheme != owner.scheme:
            return getattr(tfvfs.Env, method.__name__)(self, *arguments)
        bridge.register(scheme, env=owner.real)
        CALLS.append(method.__name__)
        try:
            return method(self, *arguments)
        except tf.errors.OpError as error:
            raise error_class(error.error_code)(error.message) from None

    return call


class Writable:
    def __init__(self, env, uri, mode):
        self.env, self.uri, self.file = env, uri, native.WritableFile(uri, mode)

    append = through_tensorflow(lambda self, data: self.file.append(bytes(data)))
    tell = through_tensorflow(lambda self: self.file.tell())
    sync = through_tensorflow(lambda self: self.file.flush())
    close = through_tensorflow(lambda self: self.file.close())

    def flush(self):
        """TensorFlow's flush publishes, so it stands for sync."""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class TensorFlowEnv(tfvfs.Env):
    """What TensorFlow has no call for, such as mode "x", falls to the Env under the bridge."""

    def __init__(self, real, scheme):
        vars(self).update(vars(real))
        self.real, self.scheme = real, scheme

    def new_client(self, *arguments, **options):
        return TensorFlowEnv(self.real.new_client(*arguments, **options), self.scheme)

    @through_tensorflow
    def read_bytes(self, uri):
        stream = native.BufferedInputStream(uri, 1 << 19)
        return b"".join(iter(lambda: stream.read(1 << 20), b""))

    @through_tensorflow
    def path_exists(self, uri):
        with contextlib.suppress(tf.errors.NotFoundError):
            native.FileExists(uri)
            return True
        return False

    @through_tensorflow
    def stat(self, uri):
        found = native.Stat(uri)
        signature = self.real.stat(uri).signature  # TensorFlow has no such thing.
        return tfvfs.FileStatistics(found.length, found.mtime_nsec, found.is_directory, signature)

    @through_tensorflow
    def new_writable_file(self, uri):
        return Writable(self, uri, "w")

    @through_tensorflow
    def new_appendable_file(self, uri):
        return Writable(self, uri, "a")

    @through_tensorflow
    def get_children(self, uri):
        return native.GetChildren(uri)

    @through_tensorflow
    def get_matching_paths(self, pattern):
        return native.GetMatchingFiles(pattern)

    @through_tensorflow
    def recursively_create_dir(self, uri):
        native.RecursivelyCreateDir(uri)

    @through_tensorflow
    def delete_file(self, uri):
        native.DeleteFile(uri)

    @through_tensorflow
    def delete_recursively(self, uri):
        native.DeleteRecursively(uri)

    @through_tensorflow
    def copy_file(self, source, target):
        native.CopyFile(source, target, True)

    @through_tensorflow
    def rename_file(self, source, target):
        if tf.io.gfile.isdir(source):  # TensorFlow moves a directory, where Env refuses to.
            self.real.rename_file(source, target)
        native.RenameFile(source, target, True)


if __name__ == "__main__":
    env = tfvfs.Env()
    for plugin in sys.argv[2:]:
        env.load_plugin(plugin)
    client = TensorFlowEnv(env, sys.argv[1].partition("://")[0])
    # These call the driver itself, so it makes no difference to them who the client is.
    skip = ["races/*", "repeats/*", "shortcuts/*", "signatures/*", "processes/*"]
    skip += ["identity/*", "checksums/*", "attributes/*", "rights/*", "instances/*", "jobs/*"]
    skip += ["parts/*", "scale/page_edges"]
    report = conformance.run(sys.argv[1], env=client, skip=skip)
    failures = {result.case: f"{result.expected} / {result.seen}" for result in report.failures}
    print(json.dumps({"failures": failures, "results": len(report.results), "calls": len(CALLS)}))
