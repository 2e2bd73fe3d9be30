"""Compressed DICOM files, and a plain lossless JPEG encoder that shares nothing with the codecs."""

import io
import struct

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate


def as_bytes(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def dicom_file(values, bits, *frames, syntax=None, **elements):
    """A file of `values`, or one that has their header and these frames in place of them."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, "RGB" if values.ndim == 3 else "MONOCHROME2", bits)
    if frames:
        dataset.PixelData = encapsulate([bytes(frame) for frame in frames], fragments_per_frame=2)
        dataset.NumberOfFrames = len(frames)
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    dataset.update(elements)
    return as_bytes(dataset)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + bytes(content)


def lossless_jpeg(values, bits, *, restart_rows=0, spare_code=True):
    """ITU-T T.81 Annex H with the first predictor. Each component has a scan of its own."""
    height, width = values.shape[:2]
    planes = np.moveaxis(np.atleast_3d(values).astype(int) % 2**bits, 2, 0)
    # The standard keeps the code of all ones spare, and some encoders use it.
    short = 0 if spare_code else 15
    codes = [f"{n:04b}" if n < short else f"{n + short:05b}" for n in range(17)]
    stream = b"\xff\xd8" + segment(0xC4, [0, 0, 0, 0, short, 17 - short, *[0] * 11, *range(17)])
    components = b"".join(bytes([n + 1, 0x11, 0]) for n in range(len(planes)))
    stream += segment(0xC3, struct.pack(">BHHB", bits, height, width, len(planes)) + components)
    if restart_rows:
        stream += segment(0xDD, struct.pack(">H", restart_rows * width))
    for number, plane in enumerate(planes):
        stream += segment(0xDA, [1, number + 1, 0, 1, 0, 0])
        for turn, top in enumerate(range(0, height, restart_rows or height)):
            stream += bytes([0xFF, 0xD0 + (turn - 1) % 8]) if turn else b""
            stream += _coded(plane[top : top + (restart_rows or height)], bits, codes)
    return stream + b"\xff\xd9"


def _coded(rows, bits, codes):
    predicted = np.column_stack([[2 ** (bits - 1), *rows[:-1, 0]], rows[:, :-1]])
    text = ""
    for difference in ((rows - predicted + 32767) % 65536 - 32767).ravel().tolist():
        size = abs(difference).bit_length()
        text += codes[size]
        if 0 < size < 16:
            text += f"{(difference - (difference < 0)) % 2**size:0{size}b}"
    text += "1" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8, "big").replace(b"\xff", b"\xff\0")
