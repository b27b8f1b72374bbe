"""valkey://bucket/key: objects of up to 512 MiB in the Valkey server that the option url names.

An object is a string, ``data:<path>``, and a hash, ``stat:<path>``. The sorted set ``paths`` has
every path, for listings. Each change is one script or one transaction, so nobody sees half of it.
"""

import dataclasses
import time
from typing import IO, Any

import valkey

import tfvfs
from tfvfs import Chunk, Code, Condition, Entry, FileStatistics, Page

FIELDS = ("length", "mtime", "signature")

# The server checks the condition and writes in one step. A check in Python would leave a window.
PUT = """
local path, data, mtime, signature, if_match, if_absent = unpack(ARGV)
local old = redis.call('HGET', KEYS[2], 'signature')
if (if_absent == '1' and old) or (if_match ~= '' and old ~= if_match) then return 0 end
redis.call('SET', KEYS[1], data)
redis.call('HSET', KEYS[2], 'length', #data, 'mtime', mtime, 'signature', signature)
redis.call('ZADD', KEYS[3], 0, path)
return 1
"""

# A script, too, so that a listing's paths and statistics are of one moment.
LIST = """
local from, to, limit, skip, flat = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local found = {}
while #found < limit do
    local path = redis.call('ZRANGEBYLEX', KEYS[1], from, to, 'LIMIT', 0, 1)[1]
    if not path then return {found, false} end
    local slash = flat == '0' and string.find(path, '/', skip + 1, true)
    if slash then
        path = string.sub(path, 1, slash)
        from = '(' .. path .. '\\255'
        found[#found + 1] = {path}
    else
        from = '(' .. path
        local stat = redis.call('HMGET', 'stat:' .. path, 'length', 'mtime', 'signature')
        found[#found + 1] = {path, stat}
    end
end
return {found, from}
"""


def statistics(fields: list[Any]) -> FileStatistics:
    length, mtime, signature = fields
    if signature is None:
        raise tfvfs.NotFoundError("no such object")
    return FileStatistics(int(length), int(mtime), signature=signature.decode())


class ValkeyDriver(tfvfs.ObjectStoreDriver):
    schemes = ("valkey",)
    capabilities = dataclasses.replace(
        tfvfs.ObjectStoreDriver.capabilities, exclusive_create=True, conditional_writes=True
    )

    def __init__(self, url: str = "valkey://localhost:6379") -> None:
        # The client's pool notices a fork by itself, so there is no after_fork.
        self.client: Any = valkey.Valkey.from_url(url, socket_timeout=30)

    def head(self, path: str) -> tuple[FileStatistics, str | None]:
        stat = statistics(self.client.hmget(f"stat:{path}", FIELDS))
        return stat, stat.signature  # Each write has its own write_id, which serves as both.

    def list_objects(self, folder: str, prefix: str, flat: bool, token: object, limit: int) -> Page:
        start, skip = (folder + prefix).encode(), len(folder.encode())
        bounds = (token or b"[" + start, b"(" + start + b"\xff")
        found, token = self.client.eval(LIST, 1, "paths", *bounds, limit, skip, int(flat))
        entries = [
            Entry(path[skip:].decode(), stat=statistics(*stat) if stat else None)
            for path, *stat in found
        ]
        return Page(entries, token)

    def get(self, path: str, offset: int, length: int, condition: Condition) -> Chunk:
        with self.client.pipeline(transaction=True) as both:
            both.hmget(f"stat:{path}", FIELDS)
            both.getrange(f"data:{path}", offset, offset + length - 1)
            fields, data = both.execute()
        return Chunk(data[:length], statistics(fields))

    def put(self, path: str, content: IO[bytes], condition: Condition, write_id: str) -> str:
        keys = (f"data:{path}", f"stat:{path}", "paths")
        guards = (condition.if_match or "", int(condition.if_absent))
        values = (path, content.read(), time.time_ns(), write_id, *guards)
        if not self.client.eval(PUT, len(keys), *keys, *values):
            raise tfvfs.AbortedError("the condition does not hold")
        return write_id

    def delete(self, path: str) -> None:
        with self.client.pipeline(transaction=True) as both:
            both.delete(f"data:{path}", f"stat:{path}").zrem("paths", path).execute()

    def classify(self, error: Exception) -> Code | None:
        for kind, code in (
            (valkey.AuthenticationError, Code.UNAUTHENTICATED),  # It is a ConnectionError too.
            (valkey.exceptions.NoPermissionError, Code.PERMISSION_DENIED),
            (valkey.exceptions.OutOfMemoryError, Code.RESOURCE_EXHAUSTED),
            (valkey.TimeoutError, Code.DEADLINE_EXCEEDED),
            (valkey.ConnectionError, Code.UNAVAILABLE),
        ):
            if isinstance(error, kind):
                return code
        return None

    def close(self) -> None:
        self.client.close()
