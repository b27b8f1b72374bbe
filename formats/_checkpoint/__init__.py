"""TensorFlow checkpoints: finding, reading and saving them."""
