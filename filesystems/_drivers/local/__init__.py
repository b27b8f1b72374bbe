"""The driver for bare paths and ``file://``."""
