"""tfvfs and its peers behind one small interface, each used as its docs advise.

A path is ``bucket/key``. A client that has no call for something raises NotImplementedError.
"""

import collections
import contextlib
import io
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.keys import ACCESS_KEY, SECRET_KEY

PIECE = 256 << 10
AT_ONCE = 32
"""How many small objects every client is asked for at a time."""


def _gathered(fetch, paths):
    import asyncio

    async def all_of_them():
        turns = asyncio.Semaphore(AT_ONCE)

        async def one(path):
            async with turns:
                return await fetch(path)

        return await asyncio.gather(*map(one, paths))

    return asyncio.run(all_of_them())


class Client:
    package = ""

    def pieces(self, path):
        """An object in order, in reads of 256 KiB, or in the pieces that the client offers."""
        with self.open(path, "rb") as file:
            while len(piece := file.read(PIECE)):
                yield piece

    def read_many(self, paths):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return list(pool.map(self.read, paths))

    def sizes(self, path):
        """The size of each object under a folder, by its last name."""
        raise NotImplementedError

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

    def read(self, path):
        return self.env.read_bytes(f"s3://{path}")

    def write(self, path, data):
        self.env.write_bytes(f"s3://{path}", data)

    def sizes(self, path):
        return {entry.name: entry.stat.length for entry in self.env.scan(f"s3://{path}", True)}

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

    def read_many(self, paths):
        return list(self.fs.cat_ranges(paths, None, None, batch_size=AT_ONCE))

    def sizes(self, path):
        return {info["name"].rpartition("/")[2]: info["size"] for info in self.fs.ls(path, True)}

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
            tls_ca_file_path=os.environ.get("SSL_CERT_FILE"),
            endpoint_override=endpoint,
            access_key=ACCESS_KEY,
            secret_key=secret,
            region="us-east-1",
        )

    def open(self, path, mode):
        if mode == "xb":
            raise NotImplementedError
        return self.fs.open_input_file(path) if mode == "rb" else self.fs.open_output_stream(path)

    def sizes(self, path):
        found = self.fs.get_file_info(self.selector(path, recursive=True))
        return {info.base_name: info.size for info in found}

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

    def write(self, path, data):
        self.obstore.put(*self.locate(path), data)

    def read_many(self, paths):
        async def fetch(path):
            return await (await self.obstore.get_async(*self.locate(path))).bytes_async()

        return _gathered(fetch, paths)

    def sizes(self, path):
        found = self.obstore.list(*self.locate(path), chunk_size=1000).collect()
        return {item["path"].rpartition("/")[2]: item["size"] for item in found}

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


class ObstoreRanges(Obstore):
    """obstore reads an object on one connection. Whoever wants more asks for ranges at once."""

    def pieces(self, path):
        store, key = self.locate(path)
        size, step = self.obstore.head(store, key)["size"], 8 << 20
        with ThreadPoolExecutor(16) as pool:
            coming = collections.deque()
            for start in range(0, size, step):
                span = {"start": start, "end": min(start + step, size)}
                coming.append(pool.submit(self.obstore.get_range, store, key, **span))
                if len(coming) == 16:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def read(self, path):
        return _joined(self.pieces(path))


def _joined(pieces):
    buffer = io.BytesIO()
    buffer.writelines(pieces)
    return buffer.getvalue()


class Crt(Client):
    """AWS's native client, as Mountpoint and the S3 Connector for PyTorch use it."""

    package = "s3torchconnectorclient"

    def __init__(self, endpoint):
        from s3torchconnectorclient._mountpoint_s3_client import MountpointS3Client

        self.client = MountpointS3Client("us-east-1", endpoint=endpoint, force_path_style=True)

    def pieces(self, path):
        return self.client.get_object(*path.split("/", 1))

    def read(self, path):
        return _joined(self.pieces(path))

    def write(self, path, data):
        stream = self.client.put_object(*path.split("/", 1))
        stream.write(data)
        stream.close()

    def sizes(self, path):
        pages = self.client.list_objects(*f"{path}/".split("/", 1))
        return {one.key.rpartition("/")[2]: one.size for page in pages for one in page.object_info}


class TensorStore(Client):
    package = "tensorstore"

    def __init__(self, endpoint):
        import tensorstore

        self.tensorstore, self.stores = tensorstore, {}
        self.spec = {"driver": "s3", "endpoint": endpoint, "aws_region": "us-east-1"}

    def locate(self, path):
        bucket, _, key = path.partition("/")
        if bucket not in self.stores:
            opening = self.tensorstore.KvStore.open({**self.spec, "bucket": bucket})
            self.stores[bucket] = opening.result()
        return self.stores[bucket], key

    def read(self, path):
        store, key = self.locate(path)
        return store.read(key).result().value

    def write(self, path, data):
        store, key = self.locate(path)
        store.write(key, data).result()

    def read_many(self, paths):
        # It keeps 32 requests in flight by itself.
        coming = [store.read(key) for store, key in map(self.locate, paths)]
        return [one.result().value for one in coming]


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

    def write(self, path, data):
        self.client.upload_fileobj(io.BytesIO(data), *path.split("/", 1))


class SmartOpen(Boto3):
    package = "smart_open"
    read, write = Client.read, Client.write

    def __init__(self, *arguments):
        import smart_open

        super().__init__(*arguments)
        self.opener = smart_open.open

    def open(self, path, mode):
        if mode == "xb":
            raise NotImplementedError
        return self.opener(f"s3://{path}", mode, transport_params={"client": self.client})


class MultiStorage(Client):
    """NVIDIA's multi-storage-client."""

    package = "multi-storage-client"

    def __init__(self, endpoint, secret=SECRET_KEY):
        from multistorageclient import StorageClient, StorageClientConfig

        place = {"base_path": "", "endpoint_url": endpoint, "region_name": "us-east-1"}
        keys = {"access_key": ACCESS_KEY, "secret_key": secret}
        profile = {"storage_provider": {"type": "s3", "options": place}}
        profile["credentials_provider"] = {"type": "S3Credentials", "options": keys}
        self.client = StorageClient(
            StorageClientConfig.from_dict({"profiles": {"s3": profile}}, "s3")
        )

    def read(self, path):
        return self.client.read(path)

    def write(self, path, data):
        self.client.write(path, data)

    def open(self, path, mode):
        if mode == "xb":
            raise NotImplementedError
        return self.client.open(path, mode)

    def exists(self, path):
        return self.client.is_file(path)

    def list(self, path):
        list(self.client.list(path=f"{path}/"))

    def delete(self, path):
        self.client.delete(path)


CLIENTS = {
    "MSC": MultiStorage,
    "tfvfs": Tfvfs,
    "s3fs": S3fs,
    "filecache": FileCache,
    "filecache, checked": CheckedFileCache,
    "blockcache": BlockCache,
    "PyArrow": PyArrow,
    "obstore": Obstore,
    "obstore, 16 ranges": ObstoreRanges,
    "CRT": Crt,
    "TensorStore": TensorStore,
    "smart_open": SmartOpen,
    "boto3": Boto3,
}
