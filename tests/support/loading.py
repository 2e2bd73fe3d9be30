"""Datasets made from bytes in memory, and ways to compare what loaders give."""

import itertools
import os
import threading
from pathlib import Path
from unittest import mock

import numpy as np

from shardkit.kernel.binding import read_header
from shardkit.loaders import NumpyLoader
from shardkit.loaders.engine import processes

_WITHOUT_PANDAS = Path(__file__).parents[1] / "loaders/without_pandas"


def build_files(output, source, *, append=False, **settings):
    """The same bytes as from Beam, which takes longer to start than these take to build."""
    # Imported here, so that a process that only loads does not pay for them.
    from shardkit.pipelines import Settings
    from tests.support.writers import build_in_order

    return build_in_order(source, output, Settings(**settings), append=append).output


def without_pandas(variables=os.environ):
    """The environment for a process that finds no pandas, and so starts in half the time."""
    paths = filter(None, (str(_WITHOUT_PANDAS), variables.get("PYTHONPATH")))
    return {**variables, "PYTHONPATH": os.pathsep.join(paths)}


def hide_pandas_from_decoding_processes(patch=setattr):
    real = processes.child_environment
    patch(processes, "child_environment", lambda: without_pandas(real()))


def loader(uri, split="train", **options):
    """A small training loader, unless the options say otherwise."""
    usual = {"global_batch_size": 16, "image_size": 32, "training": True}
    return NumpyLoader(uri, split, **usual | options)


def take(batches, steps):
    """The next batches of a loader, through the ends of epochs. It is closed afterwards."""
    with batches:
        endless = itertools.chain.from_iterable(itertools.repeat(batches))
        return list(itertools.islice(endless, steps))


def side_by_side(replicas):
    """Global batches from each replica's list of local ones."""
    return [
        {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        for parts in zip(*replicas, strict=True)
    ]


def column(batches, key):
    return np.concatenate([batch[key] for batch in batches])


def assert_same(batches, expected):
    assert len(batches) == len(expected) > 0
    for batch, other in zip(batches, expected, strict=True):
        assert batch.keys() == other.keys()
        for key in batch:
            np.testing.assert_array_equal(batch[key], other[key], err_msg=key, strict=True)


def loader_threads():
    names = {"shardkit-feed", "shardkit-read", "shardkit-decode"}
    return {thread for thread in threading.enumerate() if thread.name in names}


def build_as_they_are(folder, files, **settings):
    """A dataset of these very JPEGs with no entry points, as earlier releases stored them."""
    from shardkit.images.convert import Converted
    from shardkit.pipelines.writing import outcomes
    from tests.support.memory_source import InMemory

    def copied(contents, _):
        return [Converted(data, *read_header(data)[:2]) for data in contents]

    with mock.patch.object(outcomes, "convert_each", copied):
        return build_files(folder, InMemory.of_files(files), **settings)
