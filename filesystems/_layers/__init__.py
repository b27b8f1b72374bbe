"""Drivers that wrap a driver: metrics, retries, and the adapter for version 1."""
