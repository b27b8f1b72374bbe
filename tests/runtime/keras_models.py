"""Well-known architectures with seeded weights, exported by Keras."""

import numpy as np


def _image_model(name):
    def build(keras, size):
        shape = (size, size, 3)
        application = getattr(keras.applications, name)
        model = application(weights=None, input_shape=shape, classifier_activation=None)
        return model, np.random.default_rng(0).standard_normal((8, *shape), np.float32)

    return build


def _transformer(keras, size):
    layers, tokens = keras.layers, keras.Input((size,), dtype="int32")
    x = layers.Embedding(50, 32, mask_zero=True)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(layers.Dropout(0.1)(x))), _sentences(size)


def _lstm(keras, size):
    layers, tokens = keras.layers, keras.Input((size,), dtype="int32")
    x = layers.Embedding(50, 16, embeddings_initializer="he_normal", mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(16, return_sequences=True))(x)
    return keras.Model(tokens, layers.Dense(10)(x)), _sentences(size)


def _sentences(size):
    tokens = np.random.default_rng(0).integers(1, 50, (3, size), np.int32)
    tokens[1, size // 2 :] = 0
    return tokens


MODELS = {
    "MobileNetV2": _image_model("MobileNetV2"),
    "ResNet50": _image_model("ResNet50"),
    "Transformer": _transformer,
    "BiLSTM": _lstm,
}


def export(name, folder, size):
    """Write a SavedModel whose signature takes ``x`` and gives ``y``. Returns an x and its y."""
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model, x = MODELS[name](keras, size)
    # Fresh batch norms let the signal die out or explode, so they take the statistics of x.
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
        layer.gamma.assign(np.full(layer.gamma.shape, 0.5, np.float32))
        layer.beta.assign(np.full(layer.beta.shape, 0.3, np.float32))
    if norms:
        model(x, training=True)
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    spec = tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")
    serve = tf.function(lambda x: {"y": model(x)}, autograph=False).get_concrete_function(spec)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), serve, options)
    return x, model(x).numpy()
