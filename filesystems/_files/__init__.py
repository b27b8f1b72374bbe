"""The file objects: reading, following and writing."""
