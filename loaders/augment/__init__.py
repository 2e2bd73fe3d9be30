"""Augmentation that runs in the image kernel, for a loader's `augment=`.

Each follows torchvision's definition, and takes `p`, the chance that an image gets it.
"""

from .base import Augmentation
from .colour import Blur, ColorJitter, Grayscale, Solarize
from .geometry import Affine, RandomErasing
from .parsing import parse
from .policies import RandAugment, TrivialAugment

__all__ = [
    "Affine",
    "Augmentation",
    "Blur",
    "ColorJitter",
    "Grayscale",
    "RandAugment",
    "RandomErasing",
    "Solarize",
    "TrivialAugment",
    "parse",
]
