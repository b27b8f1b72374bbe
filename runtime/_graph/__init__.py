"""Planning and running graphs and models."""
