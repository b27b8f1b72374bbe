"""What the command, the conformance suite and ``install`` need of an Env, and users do not."""

import dataclasses
from typing import Any

from tfvfs._system import Uri, paths, redact, uri_text
from tfvfs.filesystems import Driver, FileStatistics
from tfvfs.filesystems._internal import fsspec_protocols
from tfvfs.plugins._env import Env
from tfvfs.plugins._scheme import Scheme
from tfvfs.status import FailedPreconditionError, StatusError


def scheme_at(env: Env, uri: str) -> Scheme:
    """The conformance suite also tests a driver past the checks that would mask it."""
    name, path = paths.split_uri(uri)
    return env._registry.find(name).at(path)


def describe_schemes(env: Env) -> dict[str, Any]:
    """What ``tfvfs plugins --json`` prints: each scheme's origin and capabilities, fsspec's other
    protocols, and why any plugin was refused."""
    schemes = {scheme.name: _described(scheme) for scheme in env._registry.all()}
    others = [name for name in fsspec_protocols() if name not in schemes]
    return {"schemes": schemes, "fsspec": others, "refused": list(env._registry.problems)}


def _described(scheme: Scheme) -> dict[str, Any]:
    facts: dict[str, Any] = {"origin": scheme.origin, "capabilities": [], "error": None, "note": ""}
    try:
        declared = dataclasses.asdict(scheme.declared_capabilities())
        facts["capabilities"] = [name for name, value in declared.items() if value]
        if isinstance(factory := scheme.factory(), type) and issubclass(factory, Driver):
            facts["note"] = "" if scheme.place else factory.describe(scheme.configuration())
    except StatusError as error:
        facts["error"] = f"{error.code.name}: {error.message}"
    except Exception as error:  # One plugin's line must not cost the others theirs.
        facts["error"] = redact(f"UNKNOWN: describe failed with a {type(error).__name__}")
    return facts


def is_on_disk(env: Env, uri: Uri, stat: FileStatistics) -> bool:
    """Whether the disk tier holds all of that version of a file. FAILED_PRECONDITION where it
    keeps nothing of the scheme."""
    scheme = scheme_at(env, text := uri_text(uri))
    filesystem = scheme.filesystem()
    with filesystem.operation("keep", text):
        promises = filesystem.backend.facts.capabilities
        if promises.local or not promises.cacheable:
            raise FailedPreconditionError("this scheme is read directly, and never cached")
        facts, path = filesystem.backend.facts, filesystem.path(text)
        if scheme.place:  # The cache lies under a mount.
            facts = scheme.unplaced().facts
            path = facts.resolve(paths.under(scheme.place.folder, path))
        if (store_id := facts.store_id()) is None:
            raise FailedPreconditionError("its driver has no store_id, so nothing is kept on disk")
    return env._cache.is_on_disk(store_id, path, stat)


def register_in_fsspec(scheme: str, env: Env | None) -> None:
    from tfvfs.plugins._fsspec_view.one_scheme import register  # It imports fsspec.

    register(scheme, env)
