"""The adapters for tf.data and Keras."""
