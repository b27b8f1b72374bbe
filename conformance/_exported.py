"""An immutable store is tested on a tree that the suite exports, and its author loads once.

The tree has a folder for each case, and ``manifest.json``: ``{"version": 1, "seed": 0, "cases":
{name: digest}}``. The digest covers the case's files. So a later release can use an old tree, and
leaves out the cases whose files it lacks.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass

from tfvfs._system import Uri, paths, redact, uri_text
from tfvfs.conformance._case import CHANGES, LINKS, OTHER_STORE, OUTAGE, THOROUGH, WRITES, Case
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._journal import Journal, describe
from tfvfs.conformance._trial import Lacks, LeftOut, Mismatch, Setting, SetUpFailed, Tree, Trial
from tfvfs.plugins import Env, default_env
from tfvfs.status import FailedPreconditionError, NotFoundError

_MANIFEST = "manifest.json"
_VERSION = 1
_ABSENT = "the exported tree lacks its files; export it again"


def export(folder: Uri, *, env: Env | None = None, seed: int = 0, thorough: bool = False) -> None:
    """Writes the files of every case that only reads to a new or empty folder.

    Load them into an immutable store, and test that with ``run(uri, exported=True)``.
    """
    root, env = uri_text(folder), env or default_env()
    env.recursively_create_dir(root)
    if env.get_children(root):
        raise FailedPreconditionError(f"{redact(root)} is not empty; export to a new folder")
    digests = {}
    for case in CASES:
        if only_reads(case) and (thorough or THOROUGH not in case.needs):
            place = _folder(root, case)
            trial = _Exporting(Setting(env=env), Journal(), place, None, True, _seed(seed, case))
            try:
                trial.create("", None)
                with contextlib.suppress(_Written, Lacks):
                    case.body(trial)
            except SetUpFailed as failure:
                raise failure.__cause__ or failure from None
            digests[case.name] = trial.digest
    manifest = {"version": _VERSION, "seed": seed, "cases": digests}
    env.write_bytes(paths.join(root, _MANIFEST), json.dumps(manifest, indent=1).encode())


def only_reads(case: Case) -> bool:
    return not {WRITES, CHANGES, LINKS, OUTAGE, OTHER_STORE} & set(case.needs)


@dataclass(frozen=True)
class ExportedTree:
    root: str
    seed: int
    digests: dict[str, str]

    @staticmethod
    def find(env: Env, root: str) -> "ExportedTree":
        expected = f"the {_MANIFEST} of an exported tree, right under the URI"
        try:
            manifest = json.loads(env.read_bytes(paths.join(root, _MANIFEST)))
            if manifest["version"] > _VERSION:
                raise Mismatch(expected, "one from a later tfvfs; upgrade, or export it again")
            return ExportedTree(root, manifest["seed"], dict(manifest["cases"]))
        except (NotFoundError, ValueError, KeyError, TypeError) as error:
            raise Mismatch(expected, describe(error)) from error

    def trial(self, setting: Setting, journal: Journal, case: Case, strict: bool) -> Trial:
        if case.name not in self.digests:
            raise LeftOut(_ABSENT + (", thoroughly" if THOROUGH in case.needs else ""))
        folder, seed = _folder(self.root, case), _seed(self.seed, case)
        trial = _Loaded(setting, journal, folder, None, strict, seed)
        trial.digest = self.digests[case.name]
        return trial


def _folder(root: str, case: Case) -> str:
    return paths.join(root, case.name.replace("/", "-"))


def _seed(seed: int, case: Case) -> str:
    return f"{seed} {case.name}"


def _digest(tree: Tree) -> str:
    digests = {name: data and hashlib.sha256(data).hexdigest() for name, data in tree.items()}
    return hashlib.sha256(ascii(sorted(digests.items())).encode()).hexdigest()[:16]


class _Written(Exception):
    """Ends a case once its files are in place."""


class _Exporting(Trial):
    immutable = True
    digest = ""

    def given(self, tree: Tree) -> None:
        super().given(tree)
        self.digest = _digest(tree)
        raise _Written


class _Loaded(Trial):
    immutable = True
    digest = ""

    def given(self, tree: Tree) -> None:
        if _digest(tree) != self.digest:
            raise LeftOut(_ABSENT)
