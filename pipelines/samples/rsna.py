"""A sample in the RSNA mammography layout: drawn breasts as DICOM, a few with a bright mass."""

import random
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardkit.errors import MissingDependencyError
from shardkit.support.packages import pip_install

if TYPE_CHECKING:
    from pydicom import Dataset

_PATIENTS = 40
_EVERY_NTH_HAS_CANCER = 4
_HEIGHT, _WIDTH = 320, 256
_BITS = 12
_BRIGHTEST = 2**_BITS - 1
_VIEWS = [(side, view) for side in "LR" for view in ("CC", "MLO")]
_HEADER = "site_id,patient_id,image_id,laterality,view,age"


def draw(folder: Path) -> None:
    """Write the sample. It is the same every time."""
    try:
        import imagecodecs  # noqa: F401
        import pydicom  # noqa: F401
    except ImportError:
        raise MissingDependencyError(
            "The RSNA sample is DICOM, which needs pydicom and imagecodecs: "
            f"{pip_install('shardkit[dicom]')}"
        ) from None
    rng = random.Random(0)
    tables = {"train": [f"{_HEADER},cancer"], "test": [f"{_HEADER},prediction_id"]}
    image_ids = iter(rng.sample(range(10**9), (_PATIENTS + 1) * len(_VIEWS)))
    for number, patient in enumerate(rng.sample(range(10_000, 65_000), _PATIENTS + 1)):
        split = "train" if number < _PATIENTS else "test"
        site = rng.choice((1, 2))
        age = "" if number == 1 else rng.randrange(40, 80)  # the real table has gaps too
        ill_side = rng.choice("LR") if number % _EVERY_NTH_HAS_CANCER == 0 else None
        for side, view in _VIEWS:
            image_id = next(image_ids)
            path = folder / f"{split}_images" / str(patient) / f"{image_id}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            values = _breast(np.random.default_rng(image_id), side, cancer=side == ill_side)
            mammogram(values, image_id, site).save_as(path, enforce_file_format=True)
            last = int(side == ill_side) if split == "train" else f"{patient}_{side}"
            tables[split].append(f"{site},{patient},{image_id},{side},{view},{age},{last}")
    for split, lines in tables.items():
        (folder / f"{split}.csv").write_text("".join(f"{line}\n" for line in lines))


def _breast(rng: np.random.Generator, side: str, *, cancer: bool) -> NDArray[np.uint16]:
    """Half an ellipse of cloudy tissue against the chest wall, and a marker in the far corner."""
    down, across = np.mgrid[-1 : 1 : _HEIGHT * 1j, 0 : 1 : _WIDTH * 1j]
    depth, height = rng.uniform(0.5, 0.75), rng.uniform(0.6, 0.85)
    thickness = np.sqrt(np.clip(1 - (across / depth) ** 2 - (down / height) ** 2, 0, 1))
    coarse = Image.fromarray(rng.random((14, 11)).astype(np.float32))
    clouds = np.asarray(coarse.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))
    picture = np.sqrt(thickness) * (0.35 + 0.25 * clouds)
    if cancer:
        at_across, at_down = depth * rng.uniform(0.2, 0.6), height * rng.uniform(-0.4, 0.4)
        picture += 0.4 * np.exp(-((across - at_across) ** 2 * 300 + (down - at_down) ** 2 * 120))
    picture[12:24, -24:-14] = 0.9
    values = np.rint(np.clip(picture, 0, 1) * _BRIGHTEST).astype(np.uint16)
    return np.ascontiguousarray(values if side == "L" else values[:, ::-1])


def mammogram(values: NDArray[np.uint16], image_id: int, site: int) -> "Dataset":
    """Site 1 writes its 12 bits as MONOCHROME2 in lossless JPEG, 2 as MONOCHROME1 in JPEG 2000."""
    import imagecodecs
    from pydicom import Dataset, uid
    from pydicom.encaps import encapsulate

    dataset = Dataset()
    dataset.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    dataset.SOPInstanceUID = f"2.25.{image_id}"
    dataset.Modality = "MG"
    inverted = site == 2
    stored = _BRIGHTEST - values if inverted else values
    kind = "MONOCHROME1" if inverted else "MONOCHROME2"
    dataset.set_pixel_data(stored, kind, _BITS, generate_instance_uid=False)
    dataset.WindowCenter, dataset.WindowWidth = [2048, 1500], [4096, 2000]
    if inverted:
        syntax = uid.JPEG2000Lossless
        frame = imagecodecs.jpeg2k_encode(
            stored, codecformat="j2k", bitspersample=_BITS, reversible=True
        )
    else:
        syntax = uid.JPEGLosslessSV1
        frame = imagecodecs.jpeg8_encode(stored, lossless=True, predictor=1, bitspersample=_BITS)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
    return dataset
