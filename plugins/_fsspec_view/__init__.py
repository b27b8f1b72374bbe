"""An Env as an fsspec filesystem, which fsspec finds by an entry point."""
