"""An Env as an fsspec filesystem."""
