"""TFRecord files, and the Examples and events that they hold."""
