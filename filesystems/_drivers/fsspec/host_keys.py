"""Checks an SSH server's key against ``known_hosts``, as ``ssh`` does, before anything is sent."""

import base64
import contextlib
import fnmatch
import hashlib
import os
from typing import Any

import paramiko

from tfvfs.status import FailedPreconditionError, InvalidArgumentError

_FILES = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2", "/etc/ssh/ssh_known_hosts")
_POLICIES = {"auto_add": paramiko.AutoAddPolicy, "warning": paramiko.WarningPolicy, "reject": None}


def policy_for_unknown(option: Any) -> Any:
    """What the option ``host_key_policy`` stands for. None refuses."""
    if isinstance(option, str) and option in _POLICIES:
        option = _POLICIES[option]
    policy = option() if isinstance(option, type) else option
    if not (policy is None or isinstance(policy, paramiko.MissingHostKeyPolicy)):
        raise InvalidArgumentError(
            f"host_key_policy takes {', '.join(_POLICIES)} or a policy of paramiko's, "
            f"not {option!r}"
        )
    return policy


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with contextlib.suppress(ValueError, AssertionError):
            return bool(paramiko.HostKeys.hash_host(name, patterns) == patterns)
        return False
    matching = [
        one
        for one in patterns.lower().split(",")
        if fnmatch.fnmatchcase(name, one.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(one.startswith("!") for one in matching)


class KnownHost(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """paramiko's own reader stops at a marker, knows no wildcard, and takes one key of a kind."""

    def __init__(self, host: str, port: int, file: str | None, unknown: Any) -> None:
        self._host, self._port, self._unknown = host, port, unknown
        self._name = host.lower() if port == 22 else f"[{host.lower()}]:{port}"
        self._file = file or _FILES[0]
        self._keys: dict[str, set[tuple[str, str]]] = {"": set(), "@revoked": set()}
        for path in [file] if file else _FILES:
            with contextlib.suppress(OSError), open(os.path.expanduser(path), "rb") as lines:
                for line in lines:
                    self._take(line.decode("utf-8-sig", "replace").split())

    def _take(self, fields: list[str]) -> None:
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        if len(fields) > 2 and marker in self._keys and _names(fields[0], self._name):
            self._keys[marker].add((fields[1], fields[2]))

    def transport(self, *arguments: Any, **options: Any) -> Any:
        """One that asks the server first for a kind of key that is known."""
        transport = paramiko.Transport(*arguments, **options)
        kinds = {kind for kind, _ in self._keys[""]}
        kinds |= {"rsa-sha2-256", "rsa-sha2-512"} if "ssh-rsa" in kinds else set()
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda kind: kind not in kinds)
        return transport

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        shown = key.get_name(), key.get_base64()
        digest = base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")
        start = f"the host key of {self._name}, {shown[0]} SHA256:{digest},"
        scan = f"`ssh-keyscan -p {self._port} {self._host} >> {self._file}`"
        if shown in self._keys["@revoked"]:
            raise FailedPreconditionError(f"{start} is revoked in known_hosts")
        if shown in self._keys[""]:
            return
        if self._keys[""]:
            raise FailedPreconditionError(
                f"{start} is not the one in known_hosts, so somebody may be listening in. If the "
                f"server has a new key, run `ssh-keygen -R '{self._name}'` and then {scan}"
            )
        if self._unknown is None:
            raise FailedPreconditionError(
                f"{start} is not in known_hosts. If that is the server's, trust it with {scan}, "
                "or accept unknown hosts with the option host_key_policy=auto_add"
            )
        self._unknown.missing_host_key(client, hostname, key)
