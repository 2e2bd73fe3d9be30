"""Loaders that stream a dataset into training. Importing one pulls in no other's framework."""

from typing import TYPE_CHECKING

from shardkit.support.lazy import lazy_exports

if TYPE_CHECKING:
    from .checkpoint_file import CheckpointFile
    from .compiling import compile_for
    from .gather import Predictions, gather_predictions
    from .host.checks import check_devices, check_host
    from .host.memory import DeviceMemory
    from .jax.loader import JAXLoader
    from .mixture import Mixture, Part
    from .normalization import normalize
    from .numpy_loader import NumpyLoader
    from .options import LoaderOptions
    from .pytorch.loader import TorchLoader
    from .source_boxes import coco_results, to_source_boxes
    from .tf.keras_callbacks import StatsLogger, StepCounter
    from .tf.loader import TFLoader
    from .views import View
    from .xla.loader import XLALoader

__all__ = [
    "CheckpointFile",
    "DeviceMemory",
    "JAXLoader",
    "LoaderOptions",
    "Mixture",
    "NumpyLoader",
    "Part",
    "Predictions",
    "StatsLogger",
    "StepCounter",
    "TFLoader",
    "TorchLoader",
    "View",
    "XLALoader",
    "check_devices",
    "check_host",
    "coco_results",
    "compile_for",
    "gather_predictions",
    "normalize",
    "to_source_boxes",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "CheckpointFile": "checkpoint_file",
        "DeviceMemory": "host.memory",
        "check_devices": "host.checks",
        "check_host": "host.checks",
        "compile_for": "compiling",
        "JAXLoader": "jax.loader",
        "LoaderOptions": "options",
        "Mixture": "mixture",
        "Part": "mixture",
        "View": "views",
        "NumpyLoader": "numpy_loader",
        "StatsLogger": "tf.keras_callbacks",
        "StepCounter": "tf.keras_callbacks",
        "TFLoader": "tf.loader",
        "TorchLoader": "pytorch.loader",
        "XLALoader": "xla.loader",
        "Predictions": "gather",
        "gather_predictions": "gather",
        "coco_results": "source_boxes",
        "to_source_boxes": "source_boxes",
        "normalize": "normalization",
    },
)
