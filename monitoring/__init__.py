"""Counters behind ``Env.stats``."""

__all__: list[str] = []
