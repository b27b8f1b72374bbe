"""tfvfs and its peers behind one small interface, each at its default settings.

A path is ``bucket/key``. A client that has no call for something raises NotImplementedError.
"""

import contextlib
import io
import tempfile

from tests.servers import ACCESS_KEY, SECRET_KEY


class Client:
    package = ""

    def read(self, path):
        with self.open(path, "rb") as file:
            return bytes(file.read())

    def write(self, path, data):
        with self.open(path, "wb") as file:
            file.write(data)

    def open(self, path, mode):
        raise NotImplementedError

    def exists(self, path):
        raise NotImplementedError

    def list(self, path):
        """Used only to warm whatever listing cache there is."""

    def delete(self, path):
        raise NotImplementedError

    def create(self, path, data):
        with self.open(path, "xb") as file:
            file.write(data)


class Tfvfs(Client):
    package = "tfvfs"

    def __init__(self, endpoint, secret=SECRET_KEY):
        import tfvfs

        keys = {"access_key_id": ACCESS_KEY, "secret_access_key": secret}
        self.env = tfvfs.Env(options={"s3": {"endpoint_url": endpoint, **keys}})

    def open(self, path, mode):
        return self.env.open(f"s3://{path}", mode)

    def exists(self, path):
        return self.env.path_exists(f"s3://{path}")

    def list(self, path):
        self.env.get_children(f"s3://{path}")

    def delete(self, path):
        self.env.delete_file(f"s3://{path}")


class S3fs(Client):
    package = "s3fs"
    cache, cache_options = None, ()

    def __init__(self, endpoint, secret=SECRET_KEY):
        import fsspec

        self.fs = fsspec.filesystem("s3", endpoint_url=endpoint, key=ACCESS_KEY, secret=secret)
        if self.cache:
            self.folder = tempfile.TemporaryDirectory()
            options = dict(self.cache_options, cache_storage=self.folder.name)
            self.fs = fsspec.filesystem(self.cache, fs=self.fs, **options)

    def open(self, path, mode):
        return self.fs.open(path, mode)

    def exists(self, path):
        return self.fs.exists(path)

    def list(self, path):
        self.fs.ls(path)

    def delete(self, path):
        self.fs.rm_file(path)


class FileCache(S3fs):
    cache = "filecache"


class CheckedFileCache(FileCache):
    cache_options = (("check_files", True),)


class BlockCache(S3fs):
    cache = "blockcache"


class PyArrow(Client):
    package = "pyarrow"

    def __init__(self, endpoint, secret=SECRET_KEY):
        from pyarrow import fs

        self.missing, self.selector = fs.FileType.NotFound, fs.FileSelector
        self.fs = fs.S3FileSystem(
            endpoint_override=endpoint, access_key=ACCESS_KEY, secret_key=secret, region="us-east-1"
        )

    def open(self, path, mode):
        if mode == "xb":
            raise NotImplementedError
        return self.fs.open_input_file(path) if mode == "rb" else self.fs.open_output_stream(path)

    def exists(self, path):
        return self.fs.get_file_info(path).type != self.missing

    def list(self, path):
        self.fs.get_file_info(self.selector(path))

    def delete(self, path):
        self.fs.delete_file(path)


class Obstore(Client):
    package = "obstore"

    def __init__(self, endpoint, secret=SECRET_KEY):
        import obstore

        self.obstore, self.stores = obstore, {}
        self.config = {"endpoint": endpoint, "access_key_id": ACCESS_KEY, "region": "us-east-1"}
        self.config |= {"secret_access_key": secret, "client_options": {"allow_http": True}}

    def locate(self, path):
        bucket, _, key = path.partition("/")
        if bucket not in self.stores:
            self.stores[bucket] = self.obstore.store.S3Store(bucket, **self.config)
        return self.stores[bucket], key

    def read(self, path):
        return self.obstore.get(*self.locate(path)).bytes()

    def open(self, path, mode):
        if mode == "wb":
            return self.obstore.open_writer(*self.locate(path))
        return contextlib.closing(self.obstore.open_reader(*self.locate(path)))

    def exists(self, path):
        try:
            return bool(self.obstore.head(*self.locate(path)))
        except FileNotFoundError:
            return False

    def list(self, path):
        self.obstore.list_with_delimiter(*self.locate(path))

    def delete(self, path):
        self.obstore.delete(*self.locate(path))

    def create(self, path, data):
        self.obstore.put(*self.locate(path), data, mode="create")


class Boto3(Client):
    """The transfer manager, which moves whole objects."""

    package = "boto3"

    def __init__(self, endpoint, secret=SECRET_KEY):
        import boto3

        self.client = boto3.client(
            "s3", endpoint_url=endpoint, aws_access_key_id=ACCESS_KEY, aws_secret_access_key=secret
        )

    def read(self, path):
        buffer = io.BytesIO()
        self.client.download_fileobj(*path.split("/", 1), buffer)
        return buffer.getvalue()


class SmartOpen(Boto3):
    package = "smart_open"
    read = Client.read

    def __init__(self, *arguments):
        import smart_open

        super().__init__(*arguments)
        self.opener = smart_open.open

    def open(self, path, mode):
        if mode == "xb":
            raise NotImplementedError
        return self.opener(f"s3://{path}", mode, transport_params={"client": self.client})


CLIENTS = {
    "tfvfs": Tfvfs,
    "s3fs": S3fs,
    "filecache": FileCache,
    "filecache, checked": CheckedFileCache,
    "blockcache": BlockCache,
    "PyArrow": PyArrow,
    "obstore": Obstore,
    "smart_open": SmartOpen,
    "boto3": Boto3,
}
