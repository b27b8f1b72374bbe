"""An Env as an fsspec filesystem, which fsspec finds by an entry point."""

from tfvfs.plugins._fsspec_view.filesystem import EnvFileSystem

__all__ = ["EnvFileSystem"]
