"""The safetensors format, as one file or as shards with an index."""
