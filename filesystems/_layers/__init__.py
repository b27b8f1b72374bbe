"""Backends around a backend: retries and mounts."""
