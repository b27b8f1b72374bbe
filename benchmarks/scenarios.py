"""Ten ordinary mishaps, on MinIO, for tfvfs and its peers at their default settings.

Each cell is "right", "WRONG" (wrong, stale or lost bytes, or a wrong answer, with no error),
"fails" (an error where the job could have been done), or "-" (the client has no such call).
"""

import contextlib
import gzip
import importlib.metadata
import math
import multiprocessing
import random
import tempfile

from benchmarks.clients import CLIENTS
from tests import servers
from tests.proxy import Proxy
from tests.stores import S3Store

MIB = 1 << 20
COMPARED = ["tfvfs", "s3fs", "filecache", "blockcache", "PyArrow", "obstore", "smart_open", "MSC"]


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def refused(call):
    """Whether the call raises. Not having it is another matter."""
    try:
        call()
    except NotImplementedError:
        raise
    except Exception:
        return True
    return False


def replaced(client, store, root):
    """An object is replaced by one of the same size, after a listing and a read"""
    store.put("f", b"old")
    client.list(root)
    client.read(f"{root}/f")
    store.put("f", b"new")
    return client.read(f"{root}/f") == b"new"


def replaced_during_a_read(client, store, root):
    """It is replaced in the middle of a read"""
    old, new = (bytes([n]) * 120 * MIB for n in (1, 2))
    store.put("f", old)
    with client.open(f"{root}/f", "rb") as file:
        pieces = [bytes(file.read(1000))]
        store.put("f", new)
        file.seek(110 * MIB)
        return refused(lambda: pieces.append(bytes(file.read(1000)))) or pieces == [old[:1000]] * 2


def created(client, store, root):
    """A key that was just missing is created"""
    store.put("other", b"")
    client.list(root)
    refused(lambda: client.read(f"{root}/f"))
    store.put("f", b"new")
    with contextlib.suppress(FileNotFoundError):
        return client.read(f"{root}/f") == b"new"
    return False


def cut(client, store, root):
    """A reply is cut mid-body"""
    data = noise(0, 3 * MIB)
    store.put("f", data)
    store.proxy.inject("GET .*/f", cut_after=100_000)
    return client.read(f"{root}/f") == data


def throttled(client, store, root):
    """Two requests in a row get 503 SlowDown"""
    store.put("f", noise(0, MIB))
    store.proxy.inject("GET .*/f", times=2, status=503)
    return client.read(f"{root}/f") == noise(0, MIB)


def range_ignored(client, store, root):
    """The object has a Content-Encoding, and the server ignores Range"""
    data = gzip.compress(noise(0, 3 * MIB), 1)
    store.put("f", data, ContentEncoding="gzip")
    store.proxy.inject("GET .*/f", times=math.inf, before=store.sign_without_range)
    with client.open(f"{root}/f", "rb") as file:
        file.seek(2 * MIB)
        return bytes(file.read(100)) == data[2 * MIB :][:100]


def wrong_credentials(client, store, root):
    """With a wrong secret, asking whether a key exists"""
    store.put("f", b"data")
    impostor = type(client)(store.endpoint, "wrong-secret")
    return refused(lambda: impostor.exists(f"{root}/f"))


def interrupted(client, store, root):
    """An exception in a writer's `with` block"""
    store.put("f", b"old")
    with contextlib.suppress(KeyError), client.open(f"{root}/f", "wb") as file:
        file.write(b"half")
        raise KeyError
    return store.get("f") == b"old"


def raced(client, store, root):
    """Another client creates the key during an exclusive create"""
    store.proxy.inject("PUT|POST", before=lambda _: store.put("f", b"first"))
    return refused(lambda: client.create(f"{root}/f", b"second")) and store.get("f") == b"first"


def odd_keys(client, store, root):
    """Keys with `# ? * [1] %20 +`, spaces and Unicode"""
    names = ["a#b", "a?b", "a*", "a[1]", "a%20b", "a+b", "a b é"]
    for name in names:
        client.write(f"{root}/{name}", name.encode())
    store.put("a1", b"")
    right = store.keys() == sorted([*names, "a1"])
    right &= all(client.read(f"{root}/{name}") == name.encode() for name in names)
    with contextlib.suppress(NotImplementedError):
        for name in names:
            client.delete(f"{root}/{name}")
        right &= store.keys() == ["a1"]
    return right


SCENARIOS = [
    replaced,
    replaced_during_a_read,
    created,
    cut,
    throttled,
    range_ignored,
    wrong_credentials,
    interrupted,
    raced,
    odd_keys,
]


class Store(S3Store):
    def sign_without_range(self, request):
        """Some clients sign the Range header, so the request is replaced by a presigned one."""
        url = self.client.generate_presigned_url(
            "get_object", {"Bucket": self.bucket, "Key": "root/f"}
        )
        request.path = url.removeprefix(self.server.endpoint)
        request.headers = {"host": f"127.0.0.1:{self.server.port}"}


def outcome(port, name, scenario):
    with contextlib.closing(Proxy(port)) as proxy:
        store = Store(servers.Server("minio", port), proxy)
        try:
            right = scenario(CLIENTS[name](store.endpoint), store, f"{store.bucket}/root")
        except NotImplementedError:
            return "-"
        except Exception:
            return "fails"
        return "right" if right else "WRONG"


def in_a_new_process(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(outcome, arguments).get(timeout=120)
        except multiprocessing.TimeoutError:
            return "fails"


def main():
    servers.isolate_environment()
    print("| | " + " | ".join(COMPARED) + " |\n" + "|---" * (len(COMPARED) + 1) + "|")
    rows = []
    with tempfile.TemporaryDirectory() as folder, servers.minio_server(folder) as server:
        for scenario in SCENARIOS:
            rows.append([in_a_new_process(server.port, name, scenario) for name in COMPARED])
            print(f"| {scenario.__doc__} | {' | '.join(rows[-1])} |", flush=True)
    columns = zip(*rows, strict=True)
    totals = [f"{cells.count('right')} of {len(cells) - cells.count('-')}" for cells in columns]
    print(f"| **right** | {' | '.join(totals)} |\n")
    packages = dict.fromkeys(CLIENTS[name].package for name in COMPARED)
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages))


if __name__ == "__main__":
    main()
