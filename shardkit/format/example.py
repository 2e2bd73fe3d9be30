"""`tf.train.Example` without TensorFlow, and the keys of a record's image, id and label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from shardkit.errors import CorruptDatasetError

ENCODED = "image/encoded"
ENTRY_POINTS = "image/entry_points"  # of a JPEG, for the kernel alone; `kernel.h` describes them
FORMAT = "image/format"
HEIGHT = "image/height"
WIDTH = "image/width"
CHANNELS = "image/channels"
ID = "image/id"
LABEL = "image/class/label"
LABEL_TEXT = "image/class/text"

Value = bytes | str | int | float | list[str] | NDArray[Any]
Values = list[bytes] | list[int] | list[float]


def encode_example(features: Mapping[str, Value]) -> bytes:
    """Serialise the keys in the order given, so that a last value of bytes ends the message."""
    example = _MESSAGES["Example"]()
    for key, value in features.items():
        feature = example.features.feature.add(key=key.encode()).value
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        elif isinstance(value, float):
            feature.float_list.value.append(value)
        elif isinstance(value, str | bytes):
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
        elif isinstance(value, list):
            feature.bytes_list.SetInParent()  # so that an empty list has its type
            feature.bytes_list.value.extend(text.encode() for text in value)
        else:
            numbers = feature.float_list if value.dtype.kind == "f" else feature.int64_list
            numbers.SetInParent()
            numbers.value.extend(value.tolist())
    return bytes(example.SerializeToString())


def decode_example(payload: bytes | memoryview, where: str) -> dict[str, Values]:
    """The values under each key. `where` names the record in errors."""
    return {
        key: list(feature.bytes_list.value or feature.int64_list.value or feature.float_list.value)
        for key, feature in parse_example(payload, where).items()
    }


def parse_example(payload: bytes | memoryview, where: str) -> dict[str, Any]:
    """The `Feature` message under each key, whose values are not yet converted to Python."""
    try:
        example = _MESSAGES["Example"].FromString(bytes(payload))
        return {entry.key.decode(): entry.value for entry in example.features.feature}
    except (DecodeError, UnicodeDecodeError) as error:
        raise CorruptDatasetError(f"{where} is not a tf.train.Example ({error}).") from error


def floats_of(feature: Any) -> NDArray[np.float32]:
    """A `Feature`'s floats, without a Python loop: they are the last bytes of the packed list."""
    packed, count = feature.float_list.SerializeToString(), len(feature.float_list.value)
    return np.frombuffer(packed, "<f4", offset=len(packed) - 4 * count).astype(np.float32)


def integers_of(feature: Any) -> NDArray[np.int64]:
    return np.array(feature.int64_list.value, np.int64)


def _message_classes() -> dict[str, Any]:
    """`Example` and its parts, in a pool of their own so that they cannot clash with TensorFlow's.

    The map is declared as the repeated entries that it is on the wire: a real map is serialised in
    no fixed order, and shards must be reproducible.
    """
    field = descriptor_pb2.FieldDescriptorProto
    single, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "BytesList": [("value", many, field.TYPE_BYTES)],
        "FloatList": [("value", many, field.TYPE_FLOAT)],
        "Int64List": [("value", many, field.TYPE_INT64)],
        "Feature": [
            ("bytes_list", single, "BytesList"),
            ("float_list", single, "FloatList"),
            ("int64_list", single, "Int64List"),
        ],
        "Entry": [("key", single, field.TYPE_BYTES), ("value", single, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", single, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, start=1):
            added = message.field.add(name=field_name, number=number, label=label)
            if isinstance(kind, str):
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


# Keep every class alive. Protobuf holds its classes weakly, and will hand a thread one that the
# collector is in the middle of freeing, which crashes the process.
_MESSAGES = _message_classes()
