"""Work on several files at once: publishing them as one, and copying, moving or syncing trees."""
