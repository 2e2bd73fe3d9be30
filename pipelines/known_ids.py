"""What an append should be told, or refused, about the ids that the dataset has already."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import ConflictError
from shardkit.support.arrays import Integers
from shardkit.support.units import plural
from shardkit.wording import either, option

from .checking.sampling import spaced
from .comparison import first_changed
from .planning.history import History, moved_boxes, positions_in, relabelled
from .planning.rows import Rows
from .sources.base import Source
from .sources.tables.samples import OWN_NAME

_SAMPLED = 16


def unapplied_changes(source: Source, rows: Rows, history: History) -> list[str]:
    """A warning if the source has changed what known ids hold."""
    overwrite = option("overwrite", True)
    if len(changed := relabelled(history, rows.table)):
        name, old, new = changed.slice(0, 1).to_pylist()[0].values()
        return [
            f"The source has relabelled {plural(len(changed), 'known id')}, such as {name!r} from "
            f"{old!r} to {new!r}. An append leaves stored labels as they are. To apply the new "
            f"ones, build from all the images with {overwrite}."
        ]
    if what := first_changed(source, rows, history.written) or moved_boxes(history, rows.table):
        return [
            f"{what} has changed since it was stored. An append leaves the records of known ids as "
            f"they are. To apply changes, build from all the images with {overwrite}."
        ]
    return []


def check_ids_still_hold(
    source: Source, rows: Rows, history: History, need: Callable[[Integers], None]
) -> None:
    """Raise if samples that are only numbered have been numbered anew.

    The append would take new images for known ones, or store known ones twice. `need` makes the
    rows at some positions readable.
    """
    column, written = rows.findings.rules.id_column, history.written
    if column not in ("", OWN_NAME) or not len(written):
        return

    def changed(records: pa.Table) -> str | None:
        at = positions_in(records, rows.table)
        stamps = rows.table["stamp"].take(at).to_numpy()
        need(at[stamps != records["stamp"].to_numpy()])
        return first_changed(source, rows, records)

    is_listed = positions_in(written, rows.table) >= 0
    sample = spaced(written.filter(is_listed), _SAMPLED)
    others = list(filter(None, (changed(sample.slice(at, 1)) for at in range(len(sample)))))
    # A name can outlive a change to its image, as a file's does. A position cannot.
    if len(others) > (len(sample) / 2 if column else 0):
        raise _refusal(
            f"{others[0]} is another image than the one that is stored under its id, and would be "
            "left out"
        )
    if not column and (twin := _stored_before(source, rows, written, is_listed, need)):
        raise _refusal(f"{twin} is stored under another id, and would be stored twice")


def _stored_before(
    source: Source,
    rows: Rows,
    written: pa.Table,
    is_listed: np.ndarray,
    need: Callable[[Integers], None],
) -> str | None:
    """A new row's location, if most of the records that are no longer listed are among those."""
    new = np.flatnonzero(positions_in(rows.table, written) < 0)
    sizes, stamps = (rows.table[name].take(new).to_numpy() for name in ("size", "stamp"))
    gone, twins = spaced(written.filter(~is_listed), _SAMPLED), []
    for at in range(len(gone)):
        record = gone.slice(at, 1)
        alike = new[(sizes == record["size"][0].as_py()) & (stamps == record["stamp"][0].as_py())]
        if not len(alike):
            continue
        need(alike[:1])
        row = rows.table.slice(alike[0], 1)
        # Under the row's id, and with another stamp so that the content is compared.
        own = {"origin": row["split"], "id": row["id"], "stamp": pc.bit_wise_not(row["stamp"])}
        renamed = pa.table({name: record[name] for name in record.column_names} | own)
        if not first_changed(source, rows, renamed):
            twins.append(row["location"][0].as_py())
    return twins[0] if 2 * len(twins) > len(gone) else None


def _refusal(fault: str) -> ConflictError:
    ids = either(flags=option("id_column"), arguments="id_column=, or ids= for Arrays")
    return ConflictError(
        f"The samples are only numbered, and have been numbered anew: {fault}. Append only the new "
        f"ones, with ids of their own ({ids}), or build from all the images with "
        f"{option('overwrite', True)}."
    )
