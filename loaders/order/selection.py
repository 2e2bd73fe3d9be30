"""From the options that have a value for each record to plain arrays. Pure."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.format.fields.base import META
from shardkit.support.arrays import Booleans

from ..values import require_array


def require_one_per_record(
    name: str, array: NDArray[Any], records: int, *, has_grown: bool
) -> None:
    """`has_grown` if the dataset has been appended to."""
    if array.shape[:1] == (records,):
        return
    found = f"{len(array):,} rows" if array.ndim else "no rows"
    advice = "Give one for each, in the order of the index, whether it is selected or not."
    if has_grown and array.ndim and len(array) < records:
        advice = "If it was made before an append, version= opens the dataset as it was."
    raise UsageError(f"{name} has {found}, but there are {records:,} records. {advice}")


def mask_of(
    name: str,
    select: Any,
    *,
    records: int,
    has_grown: bool,
    columns: Sequence[str],
    read: Callable[[Sequence[str]], pa.Table],
) -> Booleans:
    """From a mask, positions or an expression. `read` gives some of the index's `columns`."""
    if isinstance(select, pc.Expression):
        return _evaluate(name, select, records, columns, read)
    if isinstance(select, str) or callable(select):
        raise UsageError(
            f"{name} is {select!r}; give a mask, positions, or an expression such as "
            'pyarrow.compute.field("label") < 10.'
        )
    if isinstance(select, pa.Array | pa.ChunkedArray) and select.type == pa.bool_():
        select = select.fill_null(False)
    elif isinstance(select, tuple) and len(select) == 1 and np.ndim(select[0]) == 1:
        select = select[0]  # as `np.where` gives
    array = require_array(name, sorted(select) if isinstance(select, set | frozenset) else select)
    if array.ndim != 1 or (array.size and array.dtype.kind == "f"):
        raise UsageError(
            f"{name} is {array.dtype} {array.shape}; give a list of booleans or positions."
        )
    if array.dtype.kind == "b":
        require_one_per_record(name, array, records, has_grown=has_grown)
        return array.copy()
    if (outside := array[(array < 0) | (array >= records)]).size:
        raise UsageError(f"{name} holds {outside[0]}, but positions run from 0 to {records - 1:,}.")
    mask = np.zeros(records, np.bool_)
    mask[array.astype(np.int64)] = True
    if mask.sum() < len(array):
        raise UsageError(
            f"{name} names a position twice. A mask must be of booleans, not of 0 and 1; and to "
            "draw some records more often, use sample_weights."
        )
    return mask


def weights_of(given: NDArray[Any], records: int, *, has_grown: bool) -> NDArray[np.float64]:
    require_one_per_record("sample_weights", given, records, has_grown=has_grown)
    weights = given.astype(np.float64)
    if weights.ndim != 1:
        raise UsageError(
            f"sample_weights has the shape {weights.shape}; give one number per record."
        )
    if (wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise UsageError(
            f"sample_weights[{wrong[0]}] is {weights[wrong[0]]}; each must be 0 or more."
        )
    # Only their proportions count, also in a checkpoint's digest.
    return np.asarray((weights / (weights.max() or 1)).astype(np.float32), np.float64)


def _evaluate(
    name: str,
    expression: pc.Expression,
    records: int,
    columns: Sequence[str],
    read: Callable[[Sequence[str]], pa.Table],
) -> Booleans:
    """A kept column goes by its own name too, unless the index has another of that name."""
    from pyarrow.dataset import dataset

    known = {column.removeprefix(META): column for column in columns} | {c: c for c in columns}
    used = {alias: column for alias, column in known.items() if alias in str(expression)}
    table = read(list(dict.fromkeys(used.values())) or ["shard"])
    table = pa.table({alias: table[column] for alias, column in used.items()}) if used else table
    try:
        (found,) = dataset(table).to_table(columns={"chosen": expression}).columns
    except pa.ArrowException as error:
        reason = str(error).partition("\n")[0].partition(" in ")[0]
        raise UsageError(f"{name} failed: {reason}. The index has {', '.join(columns)}.") from None
    if found.type != pa.bool_() or len(found) != records:
        raise UsageError(
            f"{name} gives {found.type}, not true or false. Compare it with something."
        )
    return np.asarray(found.fill_null(False).to_numpy(), np.bool_)
