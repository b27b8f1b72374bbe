"""The view of one scheme under its own protocol, with paths as s3fs has them: ``bucket/key``."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import fsspec
from fsspec.registry import known_implementations

from tfvfs._system import paths
from tfvfs.plugins._env import Env, default_env
from tfvfs.plugins._fsspec_view.browsing import Info
from tfvfs.plugins._fsspec_view.entry_point import EnvFileSystem
from tfvfs.plugins._fsspec_view.s3 import LikeS3fs
from tfvfs.plugins._fsspec_view.storage_options import scheme_options, take_attributes
from tfvfs.status import InvalidArgumentError, NotFoundError

_S3 = ("s3", "s3a")
# The filesystems that we displace for these give names from ls, unless they are asked for more.
_LIST_NAMES = {*_S3, "gs", "gcs", "abfs", "abfss", "az", "oci", "sftp", "ssh"}


class SchemeFileSystem(EnvFileSystem):
    """``register`` makes a subclass for each scheme."""

    installed_env: ClassVar[Env | None] = None
    displaced_by_tfvfs: ClassVar[Callable[[], type | None]]
    """Gives the class that fsspec had for the protocol, which our own driver for it may need."""

    def __init__(self, env: Env | None = None, **options: Any) -> None:
        super().__init__(env or self.installed_env or default_env())
        if isinstance(self, LikeS3fs):
            self.async_impl = self.asynchronous = bool(options.get("asynchronous"))
            self.version_aware = bool(options.pop("version_aware", False))
            extra = options["s3_additional_kwargs"] = dict(
                options.get("s3_additional_kwargs") or {}
            )
            self.default_attributes = take_attributes(extra)
            options = {name: value for name, value in options.items() if value != {}}
        if settings := scheme_options(self.protocol, options):
            self.env = _configured(self.env, self.protocol, _Settings(settings))

    def __reduce__(self) -> tuple[Any, ...]:
        own: dict[str, object] = {
            "version_aware": self.version_aware,
            "default_attributes": self.default_attributes,
        }
        own |= dict.fromkeys(("async_impl", "asynchronous"), self.async_impl)
        return _unpickled, (self.protocol, self.env), own

    def __dask_tokenize__(self) -> object:
        return self.protocol, self.env.__dask_tokenize__()

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        name = super()._strip_protocol(path)
        scheme, rest = paths.split_uri(name)
        if issubclass(cls, LikeS3fs):
            return (rest if scheme in _S3 else name).lstrip("/")
        return rest if scheme == cls.protocol else name

    def _uri(self, path: Any) -> str:
        name: str = self._strip_protocol(path)
        return name if paths.split_uri(name)[1] != name else f"{self.protocol}://{name}"

    def ls(self, path: Any, detail: bool | None = None, **kwargs: Any) -> list[Any]:
        detail = self.protocol not in _LIST_NAMES if detail is None else detail
        return super().ls(path, detail, **kwargs)

    def _described(self, name: str, stat: Any) -> Info:
        info = super()._described(name, stat)
        # datasets tells by this whether its own cache is stale.
        return info | {"ETag": stat.signature} if stat.signature else info


class _Settings(dict[str, object]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


@functools.lru_cache(16)
def _configured(env: Env, scheme: str, settings: _Settings) -> Env:
    """Libraries make a filesystem for each call. Those with equal options share one cache."""
    try:
        return env.with_options(scheme, **settings)
    except NotFoundError as unknown:  # A library would take it for a missing file.
        raise InvalidArgumentError(f"in storage_options: {unknown.message}") from None


def _view(scheme: str, **attributes: object) -> Any:
    # No module has this name, so fsspec's from_json finds the class by its protocol.
    bases = (SchemeFileSystem, LikeS3fs) if scheme in _S3 else (SchemeFileSystem,)
    return type(f"FileSystem[{scheme}]", bases, {"protocol": scheme, **attributes})


def _unpickled(scheme: str, env: Env) -> Any:
    return _view(scheme)(env)


def register(scheme: str, env: Env | None) -> None:
    """Makes fsspec serve plain ``scheme://`` from this Env, or else from the default one."""
    before = fsspec.registry.get(scheme)

    def displaced() -> Any:
        if before is None and scheme in known_implementations:
            import pkgutil

            return pkgutil.resolve_name(known_implementations[scheme]["class"])
        return before.displaced_by_tfvfs() if hasattr(before, "displaced_by_tfvfs") else before

    view = _view(scheme, installed_env=env, displaced_by_tfvfs=staticmethod(displaced))
    fsspec.register_implementation(scheme, view, clobber=True)
