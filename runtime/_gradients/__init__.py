"""The gradient functions, by family. ``_registry.gradient`` says how to write one."""
