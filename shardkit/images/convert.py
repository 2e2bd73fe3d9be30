"""Converting source files to stored images.

The kernel decodes and shrinks baseline JPEGs, several at once. Any other file, and any that the
kernel doubts, goes to a library, which alone decides what is rejected. The kernel reads every JPEG
that is stored to its end, so no loader needs a library for it.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardkit.errors import MissingDependencyError
from shardkit.images import dicom, general, identify, jpeg
from shardkit.images.encode import check_storable, encode, encode_planes
from shardkit.images.faults import MAX_PIXELS, BadImage, check_dimensions
from shardkit.images.geometry import crop_foreground, decoding_scale, target_size, turn_upright
from shardkit.images.stored import Pixels
from shardkit.kernel.binding import Filter
from shardkit.kernel.whole_images import (
    Planes,
    Request,
    decode_jpegs,
    decode_to_planes,
    find_entry_points,
    resize,
    resize_shrunk,
)
from shardkit.settings import Settings
from shardkit.support.packages import installed

# A plan records this number, so that no build mixes the shards of two. A change to the bytes that
# come out, here or in the kernel, or to what a source lists, needs a new one.
CONVERTER = 5
# The distributions whose versions decide a shard's bytes.
CODECS = ("pillow", "pylibjpeg-openjpeg", "simplejpeg")
_PIXELS_AT_ONCE = 64_000_000  # decoded, in one call to the kernel


class Converted(NamedTuple):
    """An image as it is stored. A JPEG's `entry_points` go into its record, if it has any."""

    data: bytes
    height: int
    width: int
    entry_points: bytes | None = None


class _Route(enum.Enum):
    """What the kernel does with a file."""

    NOTHING = enum.auto()
    CHECK = enum.auto()  # it is to be copied, provided that it is sound
    PLANES = enum.auto()  # decode and resize it in Y, Cb and Cr, for the JPEG encoder
    RESIZE = enum.auto()  # decode and resize it to pixels
    DECODE = enum.auto()  # only decode it, so that colour is first interpolated as libjpeg would


class _File(NamedTuple):
    data: bytes
    header: jpeg.JpegHeader | None
    route: _Route
    request: Request


_Decoded = bytes | Planes | Pixels | None  # entry points, planes or pixels; None if in doubt
Result = Converted | BadImage | MissingDependencyError


def convert(data: bytes, settings: Settings) -> Converted:
    """Decode, turn upright, shrink and encode. Raises `BadImage` for a file that is at fault."""
    (result,) = convert_each([data], settings)
    if isinstance(result, Exception):
        raise result
    return result


def convert_each(contents: Sequence[bytes], settings: Settings) -> list[Result]:
    """What `convert` returns or raises for each file. The other files never change a result."""
    results: list[Result] = []
    for files in _groups([_inspect(data, settings) for data in contents]):
        decoded = _decode_with_kernel(files, settings.channels)
        for number, file in enumerate(files):
            try:
                results.append(_convert(file, decoded.pop(number, None), settings))
            except MissingDependencyError as fault:
                results.append(fault.with_traceback(None))  # the frames hold pixels
            except BadImage as fault:
                is_unread = fault.reason in ("corrupt", "not_an_image")
                named = identify.unsupported(file.data) if is_unread else None
                results.append(named or fault.with_traceback(None))
    encoded = {
        number: result
        for number, result in enumerate(results)
        if settings.encoding == "jpeg"
        and isinstance(result, Converted)
        and result.entry_points is None
    }
    tables = find_entry_points([(one.data, (one.height, one.width)) for one in encoded.values()])
    for (number, (data, height, width, _)), table in zip(encoded.items(), tables, strict=True):
        if table is None:
            raise RuntimeError("The kernel cannot decode a JPEG that libjpeg-turbo has encoded.")
        results[number] = Converted(data, height, width, table)
    return results


def codec_versions() -> dict[str, str]:
    """The version of each of `CODECS` that is installed."""
    return {name: version for name in CODECS if (version := installed(name))}


def _inspect(data: bytes, settings: Settings) -> _File:
    header = jpeg.read_header(data)
    if header is None or settings.crop_foreground or header.height * header.width > MAX_PIXELS:
        return _File(data, header, _Route.NOTHING, Request(data, (0, 0), (0, 0)))
    size = header.size
    new_size = _new_size(size, settings)
    shrink = decoding_scale(size, new_size)
    stays_jpeg = settings.encoding == "jpeg" and header.orientation == 1
    is_unchanged = stays_jpeg and header.channels == settings.channels and new_size == size
    if is_unchanged and not jpeg.has_stale_entry_points(data):
        return _File(data, header, _Route.CHECK, Request(data, size, new_size, 8))
    if stays_jpeg and settings.channels == 3:
        return _File(data, header, _Route.PLANES, Request(data, size, new_size, shrink))
    if shrink > 1:
        return _File(data, header, _Route.RESIZE, Request(data, size, new_size, shrink))
    return _File(data, header, _Route.DECODE, Request(data, size, size))


def _groups(files: Sequence[_File]) -> Iterator[list[_File]]:
    """Consecutive groups of files whose pixels fit in memory together."""
    group: list[_File] = []
    pixels = 0
    for file in files:
        _, (height, width), _, shrink = file.request
        more = height * width // shrink**2
        if group and pixels + more > _PIXELS_AT_ONCE:
            yield group
            group, pixels = [], 0
        group.append(file)
        pixels += more
    yield group


def _decode_with_kernel(files: Sequence[_File], channels: int) -> dict[int, _Decoded]:
    """What the kernel makes of each file that it takes, by position."""
    decoded: dict[int, _Decoded] = {}
    for route in {file.route for file in files} - {_Route.NOTHING}:
        numbers = [number for number, file in enumerate(files) if file.route is route]
        requests = [files[number].request for number in numbers]
        results: Sequence[_Decoded]
        if route is _Route.CHECK:
            results = find_entry_points([(request.data, request.size) for request in requests])
        elif route is _Route.PLANES:
            results = decode_to_planes(requests)
        else:
            filter = Filter.LANCZOS if route is _Route.RESIZE else Filter.FAST
            results = decode_jpegs(requests, channels, filter)
        decoded.update(zip(numbers, results, strict=True))
    return decoded


def _convert(file: _File, decoded: _Decoded, settings: Settings) -> Converted:
    data, header, route, request = file
    if not data:
        raise BadImage("empty", "The file has no bytes.")
    if isinstance(decoded, Planes):
        check_storable(*request.new_size, settings.channels)
        return Converted(encode_planes(decoded, settings.quality), *request.new_size)
    pixels = None
    if header:
        check_dimensions(*header.size)
        if route is _Route.CHECK:
            check_storable(*header.size, header.channels)
        if isinstance(decoded, bytes):
            return Converted(data, *header.size, decoded)
        if route is _Route.CHECK and (baseline := jpeg.as_baseline(data, header)):
            (table,) = find_entry_points([(baseline, header.size)])
            if table is not None:
                return Converted(baseline, *header.size, table)
        if decoded is None:
            pixels = _load_jpeg(data, header, settings)
        else:
            pixels = resize(decoded, _new_size(header.size, settings))
        if pixels is not None:
            pixels = turn_upright(pixels, header.orientation)
    if pixels is None:
        pixels = _load_other(data, settings)
    height, width, channels = pixels.shape
    check_storable(height, width, channels)
    return Converted(encode(pixels, settings.encoding, settings.quality), height, width)


def _load_jpeg(data: bytes, header: jpeg.JpegHeader, settings: Settings) -> Pixels | None:
    """Decode and resize with libjpeg-turbo; None if the file needs the general decoder."""
    if header.channels not in (1, 3) or settings.crop_foreground:
        jpeg.decode(data, header, 3, shrink=8)  # only libjpeg-turbo reports lost data
        return None
    new_size = _new_size(header.size, settings)
    shrink = decoding_scale(header.size, new_size)
    if (pixels := jpeg.decode(data, header, settings.channels, shrink)) is None:
        return None
    # Shrinking rounds up to whole pixels, and resizing all of them would shift the far edge.
    as_asked = pixels.shape[:2] == (-(-header.height // shrink), -(-header.width // shrink))
    if as_asked:
        return resize_shrunk(pixels, header.size, new_size, shrink)
    return resize(pixels, new_size)


def _load_other(data: bytes, settings: Settings) -> Pixels:
    is_dicom = dicom.is_dicom(data)
    pixels = dicom.decode(data, settings.channels) if is_dicom else general.decode(data, settings)
    if settings.crop_foreground:
        pixels = crop_foreground(pixels)
    return resize(pixels, _new_size((pixels.shape[0], pixels.shape[1]), settings))


def _new_size(size: tuple[int, int], settings: Settings) -> tuple[int, int]:
    return target_size(*size, short_side=settings.short_side, long_side=settings.long_side)
