"""An Env and a fresh directory on one backend: what the store fixtures give."""

import os
import subprocess
import sys
import textwrap
import uuid

import tfvfs
from tests.requirements import ROOT


class Store:
    setup = ""

    def __init__(self, kind, root, options=None):
        self.kind = kind
        self.root = root
        self.options = options or {}
        self.env = self.new_env()
        self.env.recursively_create_dir(root)

    def new_env(self, cache=None, **options):
        """Another client of the same store."""
        scheme = self.root.partition("://")[0] if "://" in self.root else "file"
        return tfvfs.Env(cache, {scheme: {**self.options, **options}})

    def program(self, code):
        """The command of a Python process that has ``env`` and ``root``."""
        options = {self.root.partition("://")[0]: self.options} if self.options else {}
        start = f"import tfvfs\noptions = {options!r}\nroot = {self.root!r}\n"
        start += "env = tfvfs.Env(options=options)\n" + self.setup
        return [sys.executable, "-c", start + textwrap.dedent(code)]

    def run(self, code):
        return subprocess.run(self.program(code), capture_output=True, text=True, timeout=120)

    def uri(self, name):
        return f"{self.root}/{name}"


class S3Store(Store):
    """``put``, ``get``, ``keys`` and ``uploads`` act as another client, past any proxy."""

    def __init__(self, server, proxy=None, **options):
        self.client = server.client
        self.server = server
        self.proxy = proxy
        self.endpoint = (proxy or server).endpoint
        self.environ = {**os.environ, "AWS_ENDPOINT_URL": self.endpoint}
        self.bucket = f"b{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=self.bucket)
        root = f"s3://{self.bucket}/root"
        # As on AWS, no probe comes between the requests that a test counts or breaks.
        stated = {"conditions": "honoured"} if proxy else {}
        super().__init__(server.kind, root, {"endpoint_url": self.endpoint, **stated, **options})
        if proxy:
            proxy.reset()

    def put(self, name, data, **parameters):
        self.client.put_object(Bucket=self.bucket, Key=f"root/{name}", Body=data, **parameters)

    def get(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=f"root/{name}")["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        return sorted(key.removeprefix("root/") for key in keys if key != "root/")

    def uploads(self):
        def listed(**prefix):
            return self.client.list_multipart_uploads(Bucket=self.bucket, **prefix).get(
                "Uploads", []
            )

        # Unless it is asked about one key, MinIO lists the uploads of every bucket.
        keys = {upload["Key"] for upload in listed()}
        return [upload for key in keys for upload in listed(Prefix=key) if upload["Key"] == key]


class PluginStore(Store):
    """The example plugin, which has no ``store_id`` and only the seven required methods."""

    plugin = str(ROOT / "examples/sqlite-plugin/tfvfs_sqlite.py")
    setup = f"env.load_plugin({plugin!r})\n"

    def __init__(self, folder):
        super().__init__("plugin", "sqlite://root", {"database": str(folder / "files.db")})

    def new_env(self, cache=None, **options):
        env = super().new_env(cache, **options)
        env.load_plugin(self.plugin)
        return env


def local_store(folder):
    return Store("local", str(folder / uuid.uuid4().hex[:12]))


def memory_store():
    return Store("memory", f"memory://{uuid.uuid4().hex[:12]}")
