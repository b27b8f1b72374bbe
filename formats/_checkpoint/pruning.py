"""``max_to_keep``: deleting the oldest checkpoints of a series, going by the state file alone."""

import functools
import numbers
import re

from tfvfs._system import layouts, logger, scheme_of
from tfvfs.filesystems import Aftermath, Publication, Situation
from tfvfs.formats._checkpoint.publishing import name_in, sharded_files
from tfvfs.formats._checkpoint.state import State, drop_from_history, is_absolute, read_beside
from tfvfs.formats._file_types import Kind, identify
from tfvfs.formats._paths import split
from tfvfs.plugins import Env
from tfvfs.status import InvalidArgumentError, StatusError

_HEADS = ("", ".index", ".index.json")
_NUMBER = re.compile(r"([^\W\d_]*)([\W_]?)(\d+-of-\d+|\d+(?:\.\d+)?(?:e-\d+)?)")
_COUNTER = re.compile(
    r".*(epoch|step|iter|iteration|batch|ckpt|checkpoint|episode|round|update|token|sample)s?|ep|it"
)
_SCORE = re.compile(
    r".*(loss|acc|accuracy|score|error|reward|metric|auc|ppl|wer|bleu|iou|dice|map|mse|mae)|val"
)
_NAMES_A_PART = re.compile(
    r".*(rank|shard|part|stage|expert|replica|worker|node|host|gpu|fold|seed|layer)|[dmpt]p"
    r"|agent|client|trial"
)
_SIZE = re.compile(r"[bm](?![^\W_])|x\d", re.IGNORECASE)
_DATE = re.compile(
    r"(?<!\d)(20\d\d[-_]?\d\d[-_]?\d\d([-_T ]\d\d([-_:h]?\d\d){1,2})?|\d{10,})(?!\d)"
)
_BARE_LAST_NUMBER = re.compile(r"(.*\d[-_])(\d+)(\.safetensors)?", re.DOTALL)


def check_count(count: object) -> None:
    is_count = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if count is not None and not (is_count and int(count) > 0):  # type: ignore[call-overload]
        raise InvalidArgumentError(f"max_to_keep must be 1 or more, or None for all, not {count!r}")


def series(name: str) -> str:
    """The name without the numbers that change from one save to the next. One that may tell two
    models or two parts of one apart stays, as in ``resnet50-7`` and ``step-7-rank-1``."""
    stem = name.removesuffix(".safetensors")
    words = [word.lower() for word, _, _ in _NUMBER.findall(stem)]
    has_parts, has_counted = any(map(_NAMES_A_PART.fullmatch, words)), False
    has_a_counter = any(map(_COUNTER.fullmatch, words))
    in_a_date = {at for date in _DATE.finditer(stem) for at in range(*date.span())}

    def blank(found: re.Match[str]) -> str:
        nonlocal has_counted
        word, gap, number = found[1].lower(), found[2], found[3]
        if _NAMES_A_PART.fullmatch(word) or "-of-" in number:
            return found[0]
        if found.start(3) in in_a_date or (_SCORE.fullmatch(word) and (gap or "." in number)):
            stays = False
            has_counted |= bool(_COUNTER.fullmatch(word)) or not has_a_counter
        elif _COUNTER.fullmatch(word):  # "ep" is an epoch, or an expert's rank.
            stays, has_counted = word == "ep" and has_parts and has_counted, True
        elif word != "h" and _SIZE.match(stem, found.end()):  # 10h30m is a time.
            stays = True
        elif has_counted:  # Scores and dates follow.
            stays = word == "model" and not gap
        else:
            is_joined = word not in ("", "e", "s", "t") and not gap and len(words) > 1
            stays = has_a_counter or is_joined
            has_counted = not stays
        return found[0] if stays else f"{found[1]}{gap}/"

    return _NUMBER.sub(blank, stem)


def _of_one_rank(names: list[str], newest: str) -> list[str]:
    """With ``ckpt-100-0`` and ``ckpt-100-1`` in a series, its last number is taken for a rank."""
    ends = {n: (m[1], int(m[2])) for n in names if (m := _BARE_LAST_NUMBER.fullmatch(n))}
    known = {*ends.values()}
    if newest not in ends or not any((step, 1) in known for step, rank in known if rank == 0):
        return names
    return [name for name, (_, rank) in ends.items() if rank == ends[newest][1]]


def keep_newest(prefix: str, count: int | None, state: State | None, env: Env) -> None:
    """``state`` is the state file as the save has written it. That save has succeeded, so a failure
    here is only logged, and a later save finishes the job."""
    if count is None or state is None:
        return
    try:
        _Rotation(prefix, count, env).run(state)
    except StatusError as error:
        logger().warning("%s is saved, but older checkpoints stay: %s", prefix, error)


class _Rotation:
    """The files go in one commit, which no saver of those names can come between. Their names then
    leave the state file."""

    def __init__(self, prefix: str, count: int, env: Env) -> None:
        self._prefix, self._count, self._env = prefix, count, env
        self._folder, self._newest = split(prefix)
        self._is_here = functools.cache(self._is_the_folder)
        self._dropped: set[str] = set()

    def run(self, state: State) -> None:
        names = self._history(state)
        if len(names) <= self._count:
            return
        self._candidates = {*names} - {self._newest}
        claims = [name for one in sorted(self._candidates) for name in (one, f"{one}.index")]
        publication = Publication(claims=claims, check=self._choose, then=self._forget)
        self._env.publish(self._folder or ".", publication)

    def _is_the_folder(self, place: str) -> bool:
        return scheme_of(place) == scheme_of(self._folder) and (
            self._env.canonical_uri(place or ".") == self._env.canonical_uri(self._folder or ".")
        )

    def _name_here(self, path: str) -> str | None:
        """None for a checkpoint in another folder: this state file may be a copy of that one's."""
        place, name = split(path if is_absolute(path) else self._folder + path)
        return name if name and self._is_here(place) else None

    def _history(self, state: State) -> list[str]:
        """Those of the newest one's series, the newest first."""
        names = filter(None, map(self._name_here, reversed(state.paths)))
        ours = series(self._newest)
        alike = dict.fromkeys(name for name in names if series(name) == ours)
        return _of_one_rank([*alike], self._newest)

    def _choose(self, situation: Situation) -> list[str]:
        state, existing = read_beside(self._prefix, self._env), situation.existing
        history = self._history(state)
        # One that was deleted by hand does not count as kept.
        present = [
            name
            for name in history
            if name not in self._candidates or any(name + end in existing for end in _HEADS)
        ]
        kept = {*present[: self._count], self._name_here(state.latest)}
        kept |= {*map(name_in, situation.under_way)}
        self._dropped = (self._candidates & {*history}) - kept
        doomed = [name for name in existing if layouts.bundle_prefix(name) in self._dropped]
        for name in (name for name in self._dropped if f"{name}.index.json" in existing):
            doomed += sharded_files(name, existing)
        singles = (name for name in self._dropped if name in existing)
        return doomed + [name for name in singles if self._is_safetensors(name)]

    def _is_safetensors(self, name: str) -> bool:
        if (file := self._env.find_file(self._folder + name)) is None:
            return False
        with file:
            return identify(file) is Kind.SAFETENSORS

    def _forget(self, aftermath: Aftermath) -> None:
        def is_dropped(path: str) -> bool:
            return self._name_here(path) in self._dropped

        drop_from_history(self._prefix, self._env, is_dropped, aftermath.confirm)
