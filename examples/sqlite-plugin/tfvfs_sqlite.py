"""sqlite://path/to/file: a tree of files in the SQLite database that the option names."""

import contextlib
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, Any

import tfvfs
from tfvfs import Chunk, Code, Condition, Entry, FileStatistics

SCHEMA = """CREATE TABLE IF NOT EXISTS nodes (
    parent TEXT, name TEXT, mtime INTEGER, signature TEXT, data BLOB, UNIQUE (parent, name))"""
AT = "parent = ? AND name = ?"


def key(path: str) -> tuple[str, str]:
    parent, _, name = path.rpartition("/")
    return parent, name


class SqliteDriver(tfvfs.Driver):
    schemes = ("sqlite",)
    capabilities = tfvfs.Capabilities(
        conditional_reads=True,
        consistent_reads=True,
        atomic_writes=True,
        exclusive_create=True,
        conditional_writes=True,
    )

    def __init__(self, database: str) -> None:
        self.database = database
        self.query(SCHEMA)

    @contextlib.contextmanager
    def transaction(self, kind: str = "") -> Iterator[sqlite3.Connection]:
        # A connection for each call, so that threads and forked children share none.
        with contextlib.closing(sqlite3.connect(self.database, timeout=30)) as db, db:
            db.execute(f"BEGIN {kind}")
            yield db

    def query(self, sql: str, *values: object) -> Iterable[Any]:
        with self.transaction() as db:
            return db.execute(sql, values).fetchall()

    def find(self, db: sqlite3.Connection, path: str) -> tuple[int, FileStatistics]:
        sql = f"SELECT rowid, length(data), mtime, signature FROM nodes WHERE {AT}"
        for row, length, mtime, signature in db.execute(sql, key(path)):
            return row, FileStatistics(length or 0, mtime, signature is None, signature)
        raise tfvfs.NotFoundError("no such file or directory")

    def stat(self, path: str) -> FileStatistics:
        with self.transaction() as db:
            return self.find(db, path)[1] if path else FileStatistics(is_directory=True)

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        rows = self.query("SELECT name, signature FROM nodes WHERE parent = ?", path)
        return [Entry(name, is_directory=signature is None) for name, signature in rows]

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        with self.transaction() as db:
            row, stat = self.find(db, path)
            if stat.is_directory:
                raise IsADirectoryError
            if stat.signature == condition.if_none_match:
                return None
            with db.blobopen("nodes", "data", row, readonly=True) as blob:
                blob.seek(min(offset, stat.length))
                return Chunk(blob.read(length), stat)

    def open_write(self, path: str, condition: Condition) -> tfvfs.Writer:
        def publish(file: IO[bytes]) -> str:
            row = (*key(path), time.time_ns(), uuid.uuid4().hex, file.read())
            with self.transaction("IMMEDIATE") as db:
                old = db.execute(f"SELECT signature FROM nodes WHERE {AT}", key(path)).fetchone()
                if condition.if_absent and old:
                    raise tfvfs.AlreadyExistsError("the file exists")
                if condition.if_match and old != (condition.if_match,):
                    raise tfvfs.AbortedError("another client changed the file")
                db.execute("REPLACE INTO nodes VALUES (?, ?, ?, ?, ?)", row)
            return row[3]

        return tfvfs.SpooledWriter(publish)

    def make_dir(self, path: str) -> None:
        self.query("INSERT INTO nodes VALUES (?, ?, ?, NULL, NULL)", *key(path), time.time_ns())

    def delete(self, path: str) -> None:
        self.query(f"DELETE FROM nodes WHERE {AT}", *key(path))

    def remove_dir(self, path: str) -> None:
        with self.transaction("IMMEDIATE") as db:
            if db.execute("SELECT 1 FROM nodes WHERE parent = ?", (path,)).fetchone():
                raise tfvfs.FailedPreconditionError("the directory is not empty")
            db.execute(f"DELETE FROM nodes WHERE {AT}", key(path))

    def classify(self, error: Exception) -> Code | None:
        codes = {5: Code.UNAVAILABLE, 13: Code.RESOURCE_EXHAUSTED, 19: Code.ALREADY_EXISTS}
        return codes.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)  # Busy, full, not unique.
