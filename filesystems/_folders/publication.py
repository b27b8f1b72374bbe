"""What a caller asks of ``Env.publish``."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from tfvfs.filesystems._contract.transfer import FileCopy
from tfvfs.filesystems._driver import Access, Entry


@dataclass(frozen=True)
class Situation:
    """What a publication finds, at a moment when no rival can change it.

    ``existing`` has the files of its names, the others that could be part of the same checkpoint,
    and all of its ``tree``. ``cut_short`` has the labels of whole publications among those whose
    writers have not returned, and ``under_way`` those of them whose writers may be alive.
    """

    existing: Mapping[str, Entry]
    cut_short: frozenset[str] = frozenset()
    under_way: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Aftermath:
    """For ``Publication.then``. ``confirm()`` raises if a rival has taken the files over.

    ``adopt(label)`` takes one of the labels in ``orphans``, which are those of whole publications
    under other names whose writers have died. Its record is then removed with ours.
    """

    confirm: Callable[[], None]
    orphans: Sequence[str]
    adopt: Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Publication:
    """Files that appear in a folder all at once. Their names are paths from that folder.

    A file is a call that writes it, which may be made more than once, or a ``FileCopy``. One whose
    source is its target must be there already, in that version. ``folders`` are made even if they
    stay empty. If it ``moves``, the sources will be deleted, so a doubtful copy is read back.
    ``limits`` has the rights that new folders have at most, by name.

    ``check`` raises to refuse, and otherwise gives the existing names to delete. It is shown the
    names of ``files`` and ``claims``, and all under ``tree``, which is "" or ends in a slash.

    ``then`` runs once the files are in place, before any rival may change them. Until it has
    returned, others see the publication as cut short, under its ``label``. One that
    ``is_exclusive`` returns only if no rival has been told so.
    """

    files: Mapping[str, Callable[[IO[bytes]], object] | FileCopy] = field(default_factory=dict)
    folders: Sequence[str] = ()
    limits: Mapping[str, Access] = field(default_factory=dict)
    claims: Sequence[str] = ()
    tree: str | None = None
    check: Callable[[Situation], Iterable[str]] | None = None
    then: Callable[[Aftermath], object] | None = None
    label: str = ""
    is_exclusive: bool = False
    moves: bool = False
