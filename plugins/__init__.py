"""Env, which routes each URI to the driver of its scheme."""

from tfvfs.plugins._env import Env, default_env

__all__ = ["Env", "default_env"]
