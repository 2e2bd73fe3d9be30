import keras
import numpy as np
import pytest
import tensorflow as tf

from shardkit import UsageError
from shardkit.loaders import StatsLogger, StepCounter, gather_predictions, normalize
from tests.support.loading import column, loader, take
from tests.support.tf_loading import arrays, tf_loader

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Recorder(keras.Model):
    """Trains nothing, and notes the `index` of each batch that a step is run on."""

    def __init__(self, **compile_options):
        super().__init__()
        self.seen = []
        self.compile(jit_compile=False, **compile_options)

    def train_step(self, batch):
        tf.numpy_function(lambda index: self.seen.append(index.copy()), [batch["index"]], [])
        return {"loss": 0.0}


def fit(model, dataset, *callbacks, **options):
    options = {"steps_per_epoch": 12, "shuffle": False, "verbose": 0} | options
    return model.fit(dataset, callbacks=list(callbacks), **options).history


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_a_fit_stopped_in_mid_epoch_resumes_and_ends_like_an_unbroken_one(
    built, steps_per_execution
):
    model, first = Recorder(steps_per_execution=steps_per_execution), tf_loader(built)
    counter = StepCounter(first)

    def stop(batch, logs):
        model.stop_training = counter.step == 16

    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=stop)
    fit(model, first.dataset().prefetch(5), counter, stopper, epochs=3)
    second = tf_loader(built)
    second.load_state_dict(counter.state_dict())
    counter = StepCounter(second)
    fit(model, second.dataset(), counter, epochs=3, initial_epoch=second.start_epoch)
    assert counter.step == 36
    np.testing.assert_array_equal(np.ravel(model.seen), column(take(loader(built), 36), "index"))


def test_the_counter_refuses_a_fit_that_disagrees_with_the_dataset(built):
    model, training = Recorder(), tf_loader(built)
    counter, dataset = StepCounter(training), training.dataset(start_step=13)
    with pytest.raises(UsageError, match=r"initial_epoch=1, or .* start_step=0"):
        fit(model, dataset, counter, epochs=2)
    with pytest.raises(UsageError, match=r"steps_per_epoch=len\(loader\)"):
        fit(model, dataset, counter, steps_per_epoch=None)
    assert not model.seen
    fit(model, dataset, counter, initial_epoch=1, epochs=2, steps_per_epoch=11)
    assert counter.step == 24
    with pytest.raises(UsageError, match="start_step=24"):  # the same dataset would rewind
        fit(model, dataset, counter, initial_epoch=2, epochs=3)


def test_callbacks_refuse_an_evaluation_loader_and_an_unknown_stat(built):
    with pytest.raises(UsageError, match="training=True"):
        StepCounter(tf_loader(built, training=False))
    with pytest.raises(UsageError, match="wait_fraction"):
        StatsLogger(tf_loader(built), keys=["waiting"])


def test_stats_reach_the_logs_and_count_only_trained_steps(built):
    training = tf_loader(built)
    history = fit(Recorder(), training.dataset().prefetch(5), StatsLogger(training), epochs=2)
    assert {f"input_{key}" for key in loader(built).stats()} <= history.keys()
    assert history["input_steps"] == [12, 24]
    assert training.stats()["steps"] == 24
    assert history["input_images_per_second"][0] > 0


def test_evaluate_is_exact_with_the_label_as_an_input_and_weights_of_ones_own(built):
    image, label = keras.Input((32, 32, 3), dtype="uint8"), keras.Input((), dtype="int32")
    pooled = keras.layers.GlobalAveragePooling2D()(normalize(image))
    logits = keras.layers.Dense(4)(pooled) - 0.3 * keras.ops.one_hot(label, 4)
    model = keras.Model([image, label], logits)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    scored = tf_loader(built, "validation", training=False)
    dataset = scored.for_keras(
        map=lambda batch: ((batch["image"], batch["label"]), batch["label"], batch["label"] + 1)
    )

    (whole,) = loader(built, "validation", training=False, global_batch_size=37)
    labels, expected = whole["label"], model([whole["image"], whole["label"]])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, expected).numpy()
    assert model.evaluate(dataset, verbose=0) == pytest.approx(np.mean(losses * (labels + 1)), 1e-5)
    np.testing.assert_allclose(model.predict(dataset, verbose=0)[:37], expected, atol=1e-5)


def test_training_tuples_have_no_weights_so_that_class_weight_works(built):
    ((images, labels),) = arrays(tf_loader(built).for_keras(start_step=3), 1)
    (expected,) = take(loader(built, start_step=3), 1)
    np.testing.assert_array_equal(images, expected["image"])
    np.testing.assert_array_equal(labels, expected["label"])


def test_normalize_works_on_tensors_and_in_a_saved_model(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)
    expected = (pixels / 255 - MEAN) / STD
    np.testing.assert_allclose(normalize(tf.constant(pixels)), expected, atol=1e-5)
    half = tf.function(lambda x: normalize(x, dtype=tf.bfloat16, channels_first=True))(pixels)
    assert half.dtype == tf.bfloat16
    np.testing.assert_allclose(tf.cast(half, tf.float32), np.moveaxis(expected, 3, 1), atol=0.02)

    images = keras.Input((4, 5, 3), dtype="uint8")
    keras.Model(images, normalize(images)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(pixels), expected, atol=1e-5)


def test_predictions_are_gathered_from_a_plain_dataset(built):
    scored = tf_loader(built, "validation", training=False)
    steps = ((batch["index"], tf.cast(batch["label"], tf.bfloat16)) for batch in scored.dataset())
    found = gather_predictions(scored, steps)
    assert found.ids == scored.split.ids(range(37))
    np.testing.assert_array_equal(found.values, np.float32(scored.split.labels), strict=True)
