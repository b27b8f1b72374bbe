"""What any folder may need of the process: tasks, hooks, buffers, paths, logs and secrets."""
