"""Loaders that stream a dataset into training. Importing one pulls in no other's framework."""

from typing import TYPE_CHECKING

from shardkit.support.lazy import lazy_exports

if TYPE_CHECKING:
    from .gather import Predictions, gather_predictions
    from .keras_callbacks import StatsLogger, StepCounter
    from .normalization import normalize
    from .numpy_loader import NumpyLoader
    from .options import LoaderOptions
    from .tf_loader import TFLoader
    from .torch_loader import TorchLoader
    from .xla_loader import XLALoader

__all__ = [
    "LoaderOptions",
    "NumpyLoader",
    "Predictions",
    "StatsLogger",
    "StepCounter",
    "TFLoader",
    "TorchLoader",
    "XLALoader",
    "gather_predictions",
    "normalize",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "LoaderOptions": "options",
        "NumpyLoader": "numpy_loader",
        "StatsLogger": "keras_callbacks",
        "StepCounter": "keras_callbacks",
        "TFLoader": "tf_loader",
        "TorchLoader": "torch_loader",
        "XLALoader": "xla_loader",
        "Predictions": "gather",
        "gather_predictions": "gather",
        "normalize": "normalization",
    },
)
