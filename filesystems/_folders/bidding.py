"""Getting the right to change some names in a folder.

A writer puts a record of its own there, and then lists the folder. Of two rivals, at least one sees
the other. It turns the other's bid down, or waits for its work to end, or takes that work over.
"""

import contextlib
import time
from collections.abc import Collection
from typing import Any

from tfvfs._system import layouts, liveness, logger, redact, stopping
from tfvfs.filesystems._contract.updating import Content
from tfvfs.filesystems._driver import FileStatistics
from tfvfs.filesystems._folders import records
from tfvfs.filesystems._folders.finishing import SILENCE, Hold, Overtaken, take_over
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.filesystems._folders.records import Found, Record, State
from tfvfs.filesystems._folders.survey import Survey
from tfvfs.status import AbortedError

_BIDS = 1000
_COURTESY = 1  # The seconds for which a bidder lets one with a lower id go first.
_CLOCK_SKEW = 60


class Bid:
    def __init__(self, folder: Folder, publication: Publication, writer: str) -> None:
        claims = [*publication.files, *publication.claims]
        distinct = {*map(layouts.claim, claims)}
        is_narrow = len(distinct) == 1 and publication.tree is None and "/" not in claims[0]
        tag = layouts.tag(claims[0]) if is_narrow else records.ANY_CLAIM
        record = Record(
            State.BIDDING, [writer], time.time(), publication.label, claims, publication.tree
        )
        name = f"{layouts.OURS}{writer}.{tag}.record"
        self.own = Found(folder, name, record, Content(record.encode(), FileStatistics()))
        self.hold = Hold(self.own)
        self.rivals: list[Found] = []
        self._publication, self._claims, self._count = publication, distinct, 0
        self._outwaited: set[str] = set()
        self._yielding_since: float | None = None

    def announce(self) -> None:
        self.own.content = self.own.home.file(self.own.name).write(self.own.content.data)

    def survey(self, reads_all: bool) -> Survey:
        names = [*self.own.record.claims, *self._publication.folders]
        survey = Survey(self.own, names, self._publication.tree, reads_all)
        self.rivals = [found for found in survey.found if self._conflicts(found)]
        return survey

    def renew(self) -> None:
        """Bids again, also after a rival has turned the bid down. A new survey must follow."""
        while (count := self._count) < _BIDS:
            self._count, now = count + 1, self.own.again()
            if now is None or now.record.state not in (State.BIDDING, State.STAGING):
                break
            self.own.record, self.own.content = now.record, now.content
            if now.record.state is State.BIDDING or self.go_on(state=State.BIDDING):
                return
        raise self.hold.overtaken()

    def go_on(self, **fields: Any) -> bool:
        """Changes the record. False if a rival has come between."""
        with contextlib.suppress(Overtaken):
            self.hold.change(**fields)
            return True
        return False

    def _conflicts(self, found: Found) -> bool:
        ours, theirs = self.own.record, found.record
        names = found.seen(theirs.claims).values()
        if any(layouts.claim(name) in self._claims for name in names):
            return True
        if ours.tree is not None and any(name.startswith(ours.tree) for name in names):
            return True
        if theirs.tree is None:
            return False
        holds_our_folder = found.outer.startswith(theirs.tree)
        tree = found.inner if holds_our_folder else found.seen([theirs.tree]).get(theirs.tree)
        return tree is not None and any(name.startswith(tree) for name in ours.claims)

    def has_a_creating_rival(self) -> bool:
        """Whether a rival writes new files, in a way that can be cancelled without waiting."""
        return any(
            rival.record.state is State.CREATING and rival.record.is_fenced and not rival.is_dead()
            for rival in self.rivals
        )

    def clear(self, names: Collection[str]) -> bool:
        """True if no rival stands in the way of writing ``names``. Otherwise it has dealt with one,
        and the bid must be renewed."""
        for rival in self.rivals:
            is_dangerous = rival.name not in self._outwaited and _endangers(rival, names)
            is_at_work = rival.record.state in (State.CREATING, State.COMMITTED)
            if is_at_work or is_dangerous:
                if outwait(rival, is_dangerous):
                    self._outwaited.update([rival.name] if is_dangerous else [])
                    if is_at_work:
                        take_over(rival)
                return False
        if not self._outbid():
            liveness.pause(self._count, 0.2)
            return False
        return True

    def _outbid(self) -> bool:
        bidders = [rival for rival in self.rivals if rival.record.state is State.BIDDING]
        if any(rival.id < self.own.id and not rival.is_dead() for rival in bidders):
            self._yielding_since = self._yielding_since or time.monotonic()
            if time.monotonic() < self._yielding_since + _COURTESY:
                return False
        self._yielding_since = None
        return all(rival.change(state=State.STAGING) for rival in bidders)


def _endangers(found: Found, names: Collection[str]) -> bool:
    """Whether a request of its writer, if it came late, could destroy a new file of those names."""
    record = found.record
    touched = found.seen(record.deletes if record.is_fenced else record.files).values()
    return any(name in names for name in touched) and not found.is_dead()


def outwait(found: Found, is_dangerous: bool) -> bool:
    """True once its writer has stopped making progress, and False if its record changes first.

    One that ``is_dangerous`` must have been silent until its last request has landed.
    """
    if found.is_dead():
        return True
    alive, busy = found.sign_of_life()
    silence = time.time() - max(alive, found.record.time) - _CLOCK_SKEW
    life, progress = liveness.Watch(alive, silence), liveness.Watch(busy, silence)
    number, uri = 0, redact(found.home.uri())
    while life.silence < liveness.LAPSE if is_dangerous else progress.silence < SILENCE:
        if is_dangerous and life.has_changed and life.silence < SILENCE < progress.silence:
            raise AbortedError(
                f"another writer is changing the same files in {uri}, and is stuck in a request "
                f"that may yet land; try again once it has finished, or {liveness.LAPSE} s after "
                "it has died",
                filename=uri,
            )
        if (number := number + 1) == 12:
            logger().warning("waiting for another writer of the same files in %s", uri)
        stopping.check()
        liveness.pause(number + 1)
        if (now := found.again()) is None or now.content.data != found.content.data:
            return False
        if number > 4:
            alive, busy = found.sign_of_life()
            life.note(alive)
            progress.note(busy)
    return True
