"""The driver for any protocol of fsspec, and what GCS, Azure and HTTP take from fsspec."""
