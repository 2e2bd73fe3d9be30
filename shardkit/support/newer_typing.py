"""Names that `typing` has only from Python 3.11. TPU VMs have 3.10."""

import sys

if sys.version_info >= (3, 11):
    from typing import Required, Self, TypedDict, Unpack
else:
    from typing_extensions import Required, Self, TypedDict, Unpack

__all__ = ["Required", "Self", "TypedDict", "Unpack"]
