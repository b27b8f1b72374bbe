"""A checkpoint as a publication: when it may replace what is at its prefix, and what follows."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import IO

from tfvfs._system import layouts
from tfvfs.filesystems import Aftermath, FileCopy, Publication, Situation
from tfvfs.formats._checkpoint.index import Index, Mark
from tfvfs.formats._checkpoint.state import State, read_beside, record_latest
from tfvfs.formats._paths import split
from tfvfs.plugins import Env
from tfvfs.status import (
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)

Files = Mapping[str, Callable[[IO[bytes]], object] | FileCopy]

_SAVE, _OVERWRITE = "save ", "overwrite "
_UNREADABLE = (DataLossError, InvalidArgumentError, UnimplementedError, FailedPreconditionError)


def exists(prefix: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"there is a checkpoint at {prefix}; choose another prefix, "
        "or pass overwrite=True to save_checkpoint",
        filename=prefix,
    )


def name_in(label: str) -> str | None:
    """The checkpoint that a publication with this label saves."""
    return label.partition(" ")[2] if label.startswith((_SAVE, _OVERWRITE)) else None


def sharded_files(name: str, existing: Iterable[str]) -> list[str]:
    """The index and the shards that stand for the safetensors file of that name."""
    stem = re.escape(name.removesuffix(".safetensors"))
    ours = re.compile(rf"{stem}(-\d{{5,}}-of-\d{{5,}}\.safetensors|\.safetensors\.index\.json)")
    return [*filter(ours.fullmatch, existing)] if name.endswith(".safetensors") else []


class Save:
    """One save to a prefix. ``head`` is the file whose presence makes a checkpoint there."""

    def __init__(self, prefix: str, env: Env, is_bundle: bool) -> None:
        self.prefix, self._env, self._is_bundle = prefix, env, is_bundle
        self.folder, self.name = split(prefix)
        self.head = f"{self.name}.index" if is_bundle else self.name

    def index(self) -> Index | None:
        """ALREADY_EXISTS for a file that is there and cannot be read as an index."""
        if (file := self._env.find_file(uri := self.prefix + ".index", fresh=True)) is None:
            return None
        with file:
            try:
                return Index(uri, file)
            except _UNREADABLE:
                raise exists(self.prefix) from None

    def _state(self) -> State:
        try:
            return read_beside(self.prefix, self._env)
        except _UNREADABLE:
            return State()

    def refuse_if_finished(self, situation: Situation, is_repeat: Callable[[], bool]) -> None:
        """A checkpoint whose saver has not returned may be saved again. Once a job would resume
        from it, that takes the same tensors, as ``is_repeat`` tells."""
        is_sharded = not self._is_bundle and f"{self.name}.index.json" in situation.existing
        if not (self.head in situation.existing or is_sharded):
            return
        state = self._state()
        is_cut_short = _SAVE + self.name in situation.cut_short or self.name in state.cut_short
        if not is_cut_short and self._is_bundle and (index := self.index()):
            is_cut_short = index.mark is Mark.UNFINISHED
        if not is_cut_short or (state.is_latest(self.name) and not is_repeat()):
            raise exists(self.prefix)

    def look(self, check: Callable[[Situation], object]) -> None:
        """Calls ``check`` when no other saver is in the middle of its commit."""

        def deletes_nothing(situation: Situation) -> tuple[()]:
            check(situation)
            return ()

        self._env.publish(
            self.folder or ".", Publication(claims=[self.head], check=deletes_nothing)
        )

    def run(
        self,
        files: Files,
        check: Callable[[Situation], object] | None,
        makes_latest: bool = True,
    ) -> State | None:
        """Without a ``check``, it overwrites. It gives the state file as it has written it."""
        self._written: State | None = None
        self._damage: Exception | None = None
        publication = Publication(
            files=files,
            claims=[self.head],
            check=functools.partial(self._check, files, check),
            then=self._make_latest if makes_latest else None,
            label=(_SAVE if check else _OVERWRITE) + self.name if makes_latest else "",
            is_exclusive=check is not None,
        )
        self._env.publish(self.folder or ".", publication)
        if self._damage is not None:
            raise FailedPreconditionError(
                f"the checkpoint {self.prefix} is saved whole, but could not be made the latest; "
                f"repair or remove the state file: {self._damage}",
                filename=self.folder + layouts.STATE_FILE,
            ) from self._damage
        return self._written

    def _check(
        self, files: Files, check: Callable[[Situation], object] | None, situation: Situation
    ) -> list[str]:
        if not self._is_bundle and f"{self.name}.index" in situation.existing:
            raise in_another_format(self.prefix)
        namesake = situation.existing.get(self.name)
        is_a_folder = namesake and (namesake.is_directory or namesake.is_link)
        if is_a_folder and self._env.path_exists(f"{self.prefix}/{layouts.STATE_FILE}"):
            cause = "is a folder of checkpoints, which a load would find first; choose another name"
            raise AlreadyExistsError(f"{self.prefix} {cause}", filename=self.prefix)
        if check:
            check(situation)
        if not self._is_bundle:
            return self._other_layouts(files, situation)
        if not (files and self.head in situation.existing):
            return []
        # The old checkpoint may have had another number of shards.
        shards = filter(layouts.is_bundle_shard, situation.existing)
        return [name for name in shards if layouts.bundle_prefix(name) == self.name]

    def _other_layouts(self, files: Files, situation: Situation) -> list[str]:
        """Ranks may be writing shards that no index lists yet, so a lone file leaves those."""
        if len(files) > 1 or f"{self.name}.index.json" in situation.existing:
            whole = [self.name] if self.name in situation.existing else []
            return [*whole, *sharded_files(self.name, situation.existing)]
        return []

    def _make_latest(self, aftermath: Aftermath) -> None:
        orphans = {label: name for label in aftermath.orphans if (name := name_in(label))}
        adopted = {name: label.startswith(_SAVE) for label, name in orphans.items()}
        try:
            self._written = record_latest(self.prefix, self._env, adopted, aftermath.confirm)
        except (DataLossError, InvalidArgumentError, FailedPreconditionError) as error:
            self._damage = error  # A repeat could not help, so the save counts as finished.
            return
        for label in orphans:
            aftermath.adopt(label)


def in_another_format(prefix: str) -> AlreadyExistsError:
    advice = "pass that format, or choose another name"
    return AlreadyExistsError(
        f"{prefix} is a checkpoint in the other format; {advice}", filename=prefix
    )
