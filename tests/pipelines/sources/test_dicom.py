import io
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

from shardkit import open_dataset
from shardkit.errors import MissingDependencyError
from shardkit.images.convert import convert
from shardkit.images.faults import BadImage
from shardkit.pipelines import RSNA, Settings
from shardkit.pipelines.samples import ensure_sample
from tests.support.commands import shardkit
from tests.support.datasets import encoded, picture, write_files
from tests.support.dicom import as_bytes, dicom_file
from tests.support.sources import Listed, saved, zipped

# By path, because pydicom's own look-up downloads the files that it does not ship.
SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom.*")  # of its own odd files


def shown(data, channels=1, **settings):
    image = convert(data, Settings(encoding="raw", channels=channels, **settings))
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1).squeeze()


def dicom(values=RAMP, kind="MONOCHROME2", syntax=None, **elements):
    assert syntax in (None, uid.JPEG2000Lossless)
    frames = (
        [imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=12)] if syntax else []
    )
    return dicom_file(
        values, 12, *frames, syntax=syntax, PhotometricInterpretation=kind, **elements
    )


def stored_values(name):
    """As pydicom reads them, but for the two files that it has no codec for."""
    if name == "JPGExtended.dcm":
        return imagecodecs.jpeg8_decode(get_frame(pydicom.dcmread(SHIPPED / name).PixelData, 0))
    return pydicom.dcmread(SHIPPED / name.replace("_jpeg_ls_lossless", "")).pixel_array


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID", None])
def test_monochrome1_and_monochrome2_twins_give_the_same_picture(function):
    def twin(values, kind, center):
        view = {"VOILUTFunction": function, "WindowCenter": center, "WindowWidth": 1000}
        return shown(dicom(values, kind, **(view if function else {})))

    mirrored = 4095 - 1500 + (function == "LINEAR")  # LINEAR's middle is half a step off its centre
    plain = twin(RAMP, "MONOCHROME2", 1500)
    assert np.array_equal(twin(4095 - RAMP, "MONOCHROME1", mirrored), plain)
    assert (plain[0, 0], plain[-1, -1]) in ((0, 255), (1, 255))


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(
    "name",
    [
        "CT_small.dcm",
        "MR_small.dcm",
        "MR_small_bigendian.dcm",
        "MR_small_RLE.dcm",
        "MR_small_jp2klossless.dcm",
        "MR_small_jpeg_ls_lossless.dcm",
        "693_J2KI.dcm",
        "JPGExtended.dcm",
        "examples_overlay.dcm",
    ],
)
def test_windows_agree_with_pydicom_on_the_files_that_it_ships(name, function):
    dataset = pydicom.dcmread(SHIPPED / name)
    dataset.VOILUTFunction = function
    if "WindowCenter" not in dataset:
        dataset.WindowCenter, dataset.WindowWidth = [40, 900], [400, 10]
    theirs = apply_windowing(apply_modality_lut(stored_values(name), dataset), dataset)
    with np.errstate(over="ignore"):
        black, white = apply_windowing(np.array([-1e9, 1e9]), dataset)
    ours = shown(as_bytes(dataset))
    assert np.abs(ours - (theirs - black) / (white - black) * 255).max() <= 0.501
    assert len(np.unique(ours)) > 20


def test_a_voi_lut_agrees_with_pydicom_where_there_is_no_window():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [2000, 1000, 12])
    table.add_new("LUTData", "US", [int(4095 * (n / 1999) ** 2) for n in range(2000)])
    data = dicom(VOILUTSequence=[table])
    theirs = apply_voi(RAMP.astype(np.int64), pydicom.dcmread(io.BytesIO(data)))
    assert np.abs(shown(data) - theirs / 4095 * 255).max() <= 0.501


def test_lossless_jpeg_and_jpeg_2000_give_the_pixels_that_went_in():
    assert np.array_equal(shown(dicom(syntax=uid.JPEG2000Lossless)), shown(dicom()))
    lossless, plain = (SHIPPED / f"SC_rgb_{name}.dcm" for name in ("jpeg_gdcm", "rle"))
    assert pydicom.dcmread(lossless).file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert np.array_equal(shown(lossless.read_bytes(), 3), pydicom.dcmread(plain).pixel_array)


def test_every_shipped_file_is_a_picture_or_a_reject_and_logs_no_error(caplog):
    outcomes = {}
    for path in SHIPPED.glob("*.dcm"):
        try:
            outcomes[path.stem] = shown(path.read_bytes(), 3, long_side=32).shape[-1]
        except BadImage as fault:
            outcomes[path.stem] = fault.reason
    for name in ("examples_palette", "examples_ybr_color", "rtdose", "SC_rgb_rle_16bit_2frame"):
        assert outcomes[name] == 3
    assert (outcomes["rtplan"], outcomes["MR_truncated"]) == ("not_an_image", "truncated")
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("syntax", [None, uid.JPEG2000Lossless])
def test_a_cut_off_file_is_a_reject(syntax):
    with pytest.raises(BadImage) as fault:
        shown(dicom(syntax=syntax)[:-40])
    assert fault.value.reason == "truncated"


def test_a_file_without_a_preamble_is_known_by_its_first_element():
    assert np.array_equal(shown(dicom()[132:]), shown(dicom()))


def test_a_missing_package_or_codec_fails_the_build_and_is_no_reject(monkeypatch):
    lossless = (SHIPPED / "SC_rgb_jpeg_gdcm.dcm").read_bytes()
    monkeypatch.setattr(imagecodecs.JPEG8, "available", False)
    with pytest.raises(MissingDependencyError, match=r"JPEG Lossless.*shardkit\[dicom\]"):
        shown(lossless)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(MissingDependencyError, match=r"JPEG Lossless.*shardkit\[dicom\]"):
        shown(lossless)
    data = dicom()
    assert np.array_equal(shown(dicom_file(RAMP, 12, syntax=uid.RLELossless)), shown(data))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(MissingDependencyError, match="need pydicom"):
        shown(data)


def test_the_foreground_crop_keeps_the_subject_and_drops_a_marker():
    values = np.zeros((1500, 1200), np.uint16)
    values[300:1100, :500] = 1500
    values[40:100, 1050:1150] = 4095
    cropped = shown(dicom(4095 - values, "MONOCHROME1"), crop_foreground=True)
    assert (cropped > 0).sum() == 800 * 500
    assert cropped.size < 1.12 * 800 * 500
    assert shown(dicom(np.zeros_like(RAMP)), crop_foreground=True).shape == RAMP.shape


def test_the_foreground_crop_serves_other_formats_too():
    framed = picture(1).point(lambda value: 100 + value // 2).crop((-50, -50, 114, 98))
    height, width, _ = shown(encoded(framed), 3, crop_foreground=True).shape
    assert 48 <= height < 58
    assert 64 <= width < 74


def test_the_rsna_sample_builds_with_the_preset_and_no_header_field(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ensure_sample("rsna", Path("data/rsna-sample"))
    headers = [pydicom.dcmread(path).file_meta for path in Path("data").rglob("*.dcm")]
    syntaxes = {header.TransferSyntaxUID for header in headers}
    assert syntaxes == {uid.JPEGLosslessSV1, uid.JPEG2000Lossless}
    large = next(Path("data/rsna-sample/test_images").rglob("*.dcm"))
    saved(large, dicom(np.tile(RAMP, (32, 16)), PatientName="Private^Name"))
    assert shardkit("demo", "rsna", "--keep", "patient_id,age", "--shards", 2).exit_code == 0
    dataset = open_dataset("shards/rsna-sample")
    train, validation, test = dataset.splits.values()
    assert (len(train), len(validation), len(test)) == (144, 16, 4)
    assert (list(dataset.classes), set(test.labels)) == (["0", "1"], {-1})
    assert set(train.array("meta/patient_id")).isdisjoint(validation.array("meta/patient_id"))
    manifest = dataset.manifest
    assert (manifest.encoding, manifest.channels, manifest.default_crop) == ("png", 1, "letterbox")
    assert {record.id: record.image.shape for record in test}[large.stem] == (1024, 512, 1)
    assert all(record.image[0].min() == 0 for record in train)  # each has a black background
    stored = b"".join(path.read_bytes() for path in Path("shards").rglob("*") if path.is_file())
    assert b"Private" not in stored


def test_rsna_is_read_from_a_zip_or_converted_copies_and_says_what_it_tried(tmp_path):
    files = {"train.csv": "patient_id,image_id,cancer\n1,10,0\n1,11,1\n2,12,0\n"}
    files |= {"train_images/1/10.dcm": "a", "train_images/1/11.png": "b"}
    for source, start in (
        (write_files(tmp_path / "rsna", files), f"{tmp_path}/rsna/"),
        (saved(tmp_path / "a.zip", zipped(files)), f"{tmp_path}/a.zip!/"),
    ):
        listed = Listed(RSNA(source), ["patient_id"])
        assert listed.contents() == {"10": b"a", "11": b"b"}
        assert listed.column("location")["12"] == f"{start}train_images/2/12.dcm"
    assert RSNA(tmp_path).extras() == ("dicom",)
    assert "validation" not in RSNA({"train": "a", "validation": "b"}).defaults()
