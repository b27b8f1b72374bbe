"""The built-in drivers. They use only what a plugin can use."""
