"""``encrypted://bucket/key`` is ``s3://bucket/key``, encrypted before it leaves this machine.

    TFVFS_ENCRYPTED_KEY=$(openssl rand -hex 32) tfvfs --plugin tfvfs_encrypted.py cp f encrypted://b/f

A stored file is a random salt, and then blocks of 64 KiB that are each sealed with AES-GCM. A
block's nonce has its number and says whether it is the last, so none can be moved or cut off
unseen. Names and sizes are not hidden.

There is no ``store_id``, so the disk cache keeps no plain text.
"""

import contextlib
import dataclasses
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import tfvfs
from tfvfs.filesystems import ALWAYS, as_body, changed, read_up_to, same_version

SALT, BLOCK, TAG = 16, 64 << 10, 16
SEALED = BLOCK + TAG


def nonce(number, is_last):
    return number.to_bytes(11) + bytes([is_last])


def as_plain(stat):
    sealed = max(stat.length - SALT, 0)
    return dataclasses.replace(stat, length=max(sealed - TAG * -(-sealed // SEALED), 0))


def as_stored(stat):
    blocks = max(-(-stat.length // BLOCK), 1)
    return dataclasses.replace(stat, length=SALT + stat.length + TAG * blocks)


def plain_page(page):
    entries = [dataclasses.replace(e, stat=e.stat and as_plain(e.stat)) for e in page.entries]
    return tfvfs.Page(entries, page.token)


class EncryptedDriver(tfvfs.Driver):
    schemes = ("encrypted",)

    def __init__(self, key: str, inner: str = "s3"):
        self.key, self.inner_scheme = bytes.fromhex(key), inner
        if len(self.key) != 32:
            raise tfvfs.InvalidArgumentError("the key must be 64 hexadecimal digits")

    def attach(self, context):
        self.inner = context.driver(self.inner_scheme)
        self.capabilities = self.inner.capabilities
        if not self.capabilities.conditional_reads:
            raise tfvfs.InvalidArgumentError(f"{self.inner_scheme}:// lacks conditional_reads")
        # These need no translation.
        for name in ("resolve", "is_root", "same_file", "is_directory", "honours", "rename"):
            setattr(self, name, getattr(self.inner, name))

    def cipher(self, salt):
        return AESGCM(hmac.digest(self.key, salt, "sha256"))

    def stat(self, path):
        return as_plain(self.inner.stat(path))

    def stat_link(self, path):
        return as_plain(self.inner.stat_link(path))

    def list_page(self, path, prefix, token):
        return plain_page(self.inner.list_page(path, prefix, token))

    def walk_page(self, path, prefix, token):
        return plain_page(self.inner.walk_page(path, prefix, token))

    def fetch(self, path, offset, length, condition):
        """The stored bytes and their version, or None for "unchanged"."""
        if (chunk := self.inner.read(path, offset, length, condition)) is None:
            return None
        due = max(min(length, chunk.stat.length - offset), 0)
        with contextlib.closing(as_body(chunk.data)) as body:
            if len(data := read_up_to(body, due)) < due:
                raise tfvfs.UnavailableError("the reply broke off")
        return data, chunk.stat

    def read(self, path, offset, length, condition):
        first, end = offset // BLOCK, -(-(offset + length) // BLOCK)
        start = SALT + first * SEALED if first else 0
        if condition.known:
            condition = dataclasses.replace(condition, known=as_stored(condition.known))
        if not (found := self.fetch(path, start, SALT + end * SEALED - start, condition)):
            return None
        data, stat = found
        if first:
            salt, version = self.fetch(path, 0, SALT, ALWAYS)
            if not same_version(stat, version):
                raise changed()
        else:
            salt, data = data[:SALT], data[SALT:]
        cipher, last, blocks = self.cipher(salt), (stat.length - SALT - 1) // SEALED, []
        if last > 0 and (stat.length - SALT - 1) % SEALED < TAG:  # No read would reach that block.
            raise tfvfs.DataLossError("the file was cut short")
        try:
            for number in range(first, min(end, max(last, 0) + 1)):
                sealed = data[(number - first) * SEALED :][:SEALED]
                blocks.append(cipher.decrypt(nonce(number, number == last), sealed, None))
        except InvalidTag:
            raise tfvfs.DataLossError("the file is damaged, or has another key") from None
        return tfvfs.Chunk(b"".join(blocks)[offset - first * BLOCK :][:length], as_plain(stat))

    def open_write(self, path, condition):
        salt = os.urandom(SALT)
        return SealingWriter(self.inner.open_write(path, condition), salt, self.cipher(salt))

    def copy(self, source, target, stat):
        return self.inner.copy(source, target, as_stored(stat))

    def delete(self, path):
        self.inner.delete(path)

    def delete_version(self, path, stat):
        self.inner.delete_version(path, as_stored(stat))

    def delete_keys(self, paths):
        return self.inner.delete_keys(paths)

    def make_dir(self, path):
        self.inner.make_dir(path)

    def remove_dir(self, path):
        self.inner.remove_dir(path)


class SealingWriter(tfvfs.Writer):
    def __init__(self, inner, salt, cipher):
        self.inner, self.start_of_file, self.cipher = inner, salt, cipher
        self.held, self.count, self.state = bytearray(), 0, "open"

    def seal(self, is_last):
        sealed = self.cipher.encrypt(nonce(self.count, is_last), bytes(self.held[:BLOCK]), None)
        self.inner.write(memoryview(self.start_of_file + sealed))
        del self.held[:BLOCK]
        self.start_of_file, self.count = b"", self.count + 1

    def write(self, data):
        for start in range(0, len(data), BLOCK):
            self.held += data[start : start + BLOCK]
            if len(self.held) > BLOCK:  # Only the commit knows which block is the last.
                self.seal(False)

    def commit(self):
        if self.state == "sealing":  # A commit is repeated, but a write cannot be.
            raise tfvfs.AbortedError("the last block could not be sent; write the file again")
        if self.state == "open":
            self.state = "sealing"
            self.seal(True)
            self.state = "sealed"
        return self.inner.commit()

    def abort(self):
        self.inner.abort()
