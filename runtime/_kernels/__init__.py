"""The kernels, by family. ``_registry.kernel`` says how to write one."""
