"""Messages with TensorFlow's field numbers and names. scripts/make_protos.py makes the code."""
