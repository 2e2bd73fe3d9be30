"""Finding which stored tasks still have to run, and readying them."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from shardkit import storage
from shardkit.errors import CorruptDatasetError, NotFoundError, SourceError
from shardkit.format.manifest import StoredFile
from shardkit.format.parquet import encode_table, read_table
from shardkit.support.threads import map_in_order

from ..planning.rows import Rows
from .history import positions_in
from .receipts import read_receipt
from .stored_plan import Generation, Task

_TASKS_A_LOOKUP = 512


class Pending(NamedTuple):
    """A stored task that has to run."""

    generation: Generation
    task: Task


def is_whole(output: str, file: StoredFile) -> bool:
    """Whether a file is there with the size and checksum recorded for it."""
    uri = storage.join(output, file.path)
    info = storage.stat(uri)
    return info is not None and info.size == file.bytes and storage.checksum(uri) == file.crc32c


def find_pending(output: str, generations: Sequence[Generation]) -> list[Pending]:
    """The tasks whose shard is missing or damaged."""
    tasks = [Pending(generation, task) for generation in generations for task in generation.tasks]
    done = map_in_order(
        lambda item: _is_done(output, item), tasks, workers=storage.workers_for(output)
    )
    return [item for item, is_done in zip(tasks, done, strict=True) if not is_done]


def ready(output: str, pending: Sequence[Pending], rows: Rows) -> None:
    """Clear away what is damaged, and point the tasks at where the source's files are now."""

    def read(item: Pending) -> pa.Table:
        try:
            return read_table(item.generation.rows_uri(output, item.task))
        except (NotFoundError, CorruptDatasetError) as error:
            raise CorruptDatasetError(
                f"The stored plan of {item.task.shard} in {output} is missing or damaged, so the "
                "shard cannot be restored. Delete the output and build again."
            ) from error

    def reset(work: tuple[Pending, pa.Table]) -> None:
        item, table = work
        storage.write(item.generation.rows_uri(output, item.task), encode_table(table))
        # Looked at afresh, shard first: the same build, run twice, may be finishing it right now.
        shard = storage.join(output, item.task.shard)
        if storage.stat(shard) and not _is_done(output, item):
            storage.delete(shard)
        receipt = item.generation.receipt_uri(output, item.task)
        try:
            read_receipt(receipt)  # a readable one stays, and says what the shard must come out as
        except CorruptDatasetError:
            storage.delete(receipt)
        except NotFoundError:
            pass

    for start in range(0, len(pending), _TASKS_A_LOOKUP):
        batch = pending[start : start + _TASKS_A_LOOKUP]
        tables = _relocate(
            list(map_in_order(read, batch, workers=storage.workers_for(output))), rows
        )
        list(
            map_in_order(
                reset, zip(batch, tables, strict=True), workers=storage.workers_for(output)
            )
        )


def _is_done(output: str, item: Pending) -> bool:
    try:
        return is_whole(output, read_receipt(item.generation.receipt_uri(output, item.task))[0])
    except (NotFoundError, CorruptDatasetError):
        return False


def _relocate(tables: list[pa.Table], rows: Rows) -> list[pa.Table]:
    stored = pa.concat_tables(tables)
    found = positions_in(stored, rows.table)
    if (found < 0).any():
        raise SourceError(
            f"A shard has to be written again, but the source no longer lists its image "
            f"{stored['id'][int(found.argmin())].as_py()!r}. Run the build with a source that does."
        )
    listed = rows.table.take(found)
    for name in ("location", "stamp", "handle"):
        stored = stored.set_column(stored.schema.get_field_index(name), name, listed[name])
    relocated = []
    for table in tables:
        relocated.append(stored.slice(0, table.num_rows))
        stored = stored.slice(table.num_rows)
    return relocated
