"""Bugs that show only past a part or a page."""

import hashlib
import io
import itertools
import threading
import uuid

import tfvfs
from tests.conformance.planting import MIB, caught_by
from tests.fakes import Cloud, Disk, Flat, Versioned
from tfvfs import Page


@caught_by("scale/threads_on_one_reader", "threads")
class WorksInOneThreadOnly(Versioned):
    owner = None

    def read(self, path, offset, length, condition):
        self.owner = self.owner or threading.current_thread()
        if self.owner is not threading.current_thread():
            raise RuntimeError("the connection belongs to another thread")
        return super().read(path, offset, length, condition)


@caught_by("scale/long_listing", "past 1,000")
class ListsOnePage(Versioned):
    def list(self, path, prefix):
        return super().list(path, prefix)[:1000]


@caught_by("scale/many_parts", "many parts")
class LosesTheLastPart(Versioned):
    def store(self, path, data, condition):
        whole_parts = len(data) >> 23 << 23
        return super().store(path, data[:whole_parts] or data, condition)


@caught_by("scale/very_many_parts", "many parts")
@caught_by("scale/large_file", "large file")
class HoldsOnly100Mib(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data[: 100 * MIB], condition)


@caught_by("scale/very_long_listing", "10,000")
class Lists5000(Versioned):
    def list(self, path, prefix):
        return super().list(path, prefix)[:5000]


@caught_by("scale/long_listing", "past 1,000")
class PagesByPosition(Versioned):
    def list(self, path, prefix):
        for start in itertools.count(0, 100):
            page = sorted(super().list(path, prefix), key=lambda e: e.name)[start : start + 100]
            if not page:
                return
            yield from page


@caught_by("scale/long_listing", "past 1,000")
class SkipsAnEntryBetweenPages(Versioned):
    def list_page(self, path, prefix, token):
        entries = sorted(self.list(path, prefix), key=lambda entry: entry.name)
        rest = [entry for entry in entries if entry.name > (token or "")]
        return Page(rest[:400], rest[400].name if len(rest) > 400 else None)


@caught_by("scale/threads_on_one_reader", "threads")
class SeeksThenReads(Versioned):
    def open_read(self, path):
        def read_into(offset, view):
            file.seek(offset)
            return file.readinto(view)

        reader = tfvfs.filesystems.Reader()
        data, reader.stat = self.file(path)
        file, reader.read_into = io.BytesIO(data), read_into
        return reader


@caught_by("scale/long_listing", "past 1,000")
class HasACursorForAToken(Versioned):
    def list_page(self, path, prefix, token):
        token = token or iter(self.list(path, prefix))
        entries = list(itertools.islice(token, 300))
        return Page(entries, token if entries else None)


@caught_by("scale/long_listing", "past 1,000")
class ForgetsATokenOnceUsed(Flat):
    def walk_page(self, path, prefix, token):
        page = super().walk_page(path, prefix, token and vars(self).pop(token, "~"))
        vars(self)[name := uuid.uuid4().hex] = page.token
        return Page(page.entries, page.token and name)


@caught_by("scale/page_edges", "wherever a page ends")
class GoesOnAfterADirectorysName(Flat):
    def list_objects(self, folder, prefix, flat, token, limit):
        return super().list_objects(folder, prefix, flat, token and token.rstrip("/"), limit)


@caught_by("scale/page_edges", "wherever a page ends")
class DecodesItsToken(Flat):
    def list_objects(self, folder, prefix, flat, token, limit):
        token = token and token.replace("z %41", "zA")
        return super().list_objects(folder, prefix, flat, token, limit)


@caught_by("scale/page_edges", "wherever a page ends")
class DropsALastPageOfOne(Versioned):
    def list(self, path, prefix):
        entries = super().list(path, prefix)
        return entries[:-1] if len(entries) == 1001 else entries


@caught_by("parts/written", "next to a part's edge")
class LosesALastPartOfOneByte(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data[:-1] if len(data) == 5 * MIB + 1 else data, condition)


@caught_by("parts/written", "next to a part's edge")
class SignsAnUploadInPartsOtherwise(Versioned):
    def store(self, path, data, condition):
        return super().store(path, data, condition) + ("-2" if len(data) > 8 * MIB else "")


@caught_by("parts/appended", "across a part's edge")
class AppendsOnlyToWholeParts(Cloud):
    def open_append(self, path, stat):
        writer, data = self.open_rewrite(path, stat), self.version(path, stat)
        writer.write(memoryview(data[: len(data) // MIB * MIB or None]))
        return writer


@caught_by("parts/copied", "many parts")
class CopiesAnyVersionOfALargeFile(Cloud):
    def copy(self, source, target, stat):
        return super().copy(source, target, self.stat(source) if stat.length > 8 * MIB else stat)


@caught_by("parts/described", "each of its parts")
class SumsOnlyTheFirstPart(Cloud):
    def put(self, path, *rest):
        signature = super().put(path, *rest)
        self.sums[signature] = "sum " + hashlib.md5(self.found(path)[0][: 8 * MIB]).hexdigest()
        return signature

    download_checker = Flat.download_checker


@caught_by("parts/appended", "no append to it is lost")
class AppendsToALargeFileWithNoCondition(Cloud):
    def open_rewrite(self, path, stat):
        if stat.length > 8 * MIB:
            return self.open_like(path, stat, path, tfvfs.Condition())
        return super().open_rewrite(path, stat)


@caught_by("parts/deleted", "many parts")
class DeletesAnyLargeVersion(Cloud):
    def delete_version(self, path, stat):
        super().delete_version(path, self.stat(path) if stat.length > 8 * MIB else stat)


@caught_by("scale/page_edges", "wherever a page ends")
class MovesOnePageOfATree(Disk):
    def rename_dir(self, source, target):
        for path in [path for path in self.files if path.startswith(f"{source}/")][1000:]:
            self.delete(path)
        super().rename_dir(source, target)
