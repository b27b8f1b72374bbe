"""The class that fsspec finds for ``tfvfs://``."""

from typing import Any

from tfvfs.plugins._env import Env, default_env
from tfvfs.plugins._fsspec_view.filesystem import View
from tfvfs.status import InvalidArgumentError


class EnvFileSystem(View):
    env: Env

    def __init__(self, env: Env | None = None, **options: Any) -> None:
        if not isinstance(env, Env | None):
            raise InvalidArgumentError(f"env takes a tfvfs.Env, not {type(env).__name__}")
        if unknown := sorted(options.keys() - {"use_listings_cache", "asynchronous"}):
            raise InvalidArgumentError(
                f"tfvfs:// has one storage option, env, and no {unknown[0]}; give a scheme's "
                "options to tfvfs.Env(options=...)"
            )
        super().__init__(env or default_env())
