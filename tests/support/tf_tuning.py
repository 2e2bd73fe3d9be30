"""Spares tests a wait in TensorFlow. As a script, it then runs the program that it is given.

A strategy gives each device an iterator of TensorFlow's own, with a thread that tunes it. Dropping
one sometimes waits tens of seconds for that thread, and no option of a dataset reaches it.
"""

import runpy
import sys

import tensorflow as tf
from tensorflow.python.data.ops import multi_device_iterator_ops


def stop_tuning_device_iterators():
    create, options = multi_device_iterator_ops._create_device_dataset, tf.data.Options()
    options.autotune.enabled = False
    multi_device_iterator_ops._create_device_dataset = lambda *a: create(*a).with_options(options)


if __name__ == "__main__":
    stop_tuning_device_iterators()
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
