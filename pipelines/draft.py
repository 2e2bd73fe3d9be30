"""A new generation, dealt to shards and not yet stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import xxhash

from shardkit import storage
from shardkit.errors import ConflictError, SourceError
from shardkit.format import layout
from shardkit.format.manifest import ColumnKind
from shardkit.format.parquet import encode_table
from shardkit.images.convert import CONVERTER, codec_versions
from shardkit.settings import FOLD_COLUMN, MAX_SHARDS
from shardkit.support.hashing import stream
from shardkit.support.threads import map_in_order

from .planning.deal import deal, shard_count
from .planning.ranks import Ints
from .planning.selection import Selection
from .sources.base import Source
from .state.stored_plan import Generation, Task, plan_uri, read_generation
from .writing.preflight import estimate_bytes


@dataclass(frozen=True)
class Draft:
    """`hands` holds the positions in `selection.rows` of each task's rows."""

    generation: Generation
    selection: Selection
    hands: Sequence[Ints]

    def store(self, output: str) -> None:
        """Write the plan. Its last file claims the output, so a stored plan is a whole one."""
        generation = self.generation

        def store_task(number: int) -> None:
            task = generation.tasks[number]
            rows = self.selection.task_rows(task.split, self.hands[number])
            storage.write(generation.rows_uri(output, task), encode_table(rows))

        list(map_in_order(store_task, range(len(self.hands)), workers=storage.workers_for(output)))
        classes = pa.table({"name": pa.array(self.selection.classes, pa.string())})
        storage.write(generation.work(output, layout.CLASSES_TABLE), encode_table(classes))
        rejects = encode_table(self.selection.rejects)
        storage.write(generation.work(output, layout.REJECTS_TABLE), rejects)
        try:
            uri = plan_uri(output, generation.version)
            storage.write(uri, msgspec.json.encode(generation), replacing=storage.ABSENT)
        except ConflictError:
            stored = read_generation(output, generation.version)
            if stored is None or stored.fingerprint != generation.fingerprint:
                raise ConflictError(
                    f"Another build has just claimed {output} with other settings or input. Let "
                    "it finish, or choose another output."
                ) from None


def make_draft(source: Source, selection: Selection, earlier: Sequence[Generation]) -> Draft:
    """Size the shards from a trial conversion, and deal the selected rows to them."""
    version = len(earlier) + 1
    settings, rows = selection.settings, selection.rows
    sizes = rows.table["size"].to_numpy()
    estimates = estimate_bytes(source, selection)
    input_digest = rows.digest()
    fingerprint = xxhash.xxh3_64(msgspec.json.encode([settings.fixed(), input_digest, CONVERTER]))
    tasks: list[Task] = []
    hands: list[Ints] = []
    for split in sorted(selection.splits, key=layout.split_order):
        positions = selection.splits[split]
        count = _count_shards(split, selection, estimates[split], earlier)
        key = stream(settings.seed, "deal", split, version)
        dealt = deal(selection.labels[positions], sizes[positions], shards=count, key=key)
        for number, hand in enumerate(dealt):
            hands.append(positions[hand])
            tasks.append(
                Task(
                    shard=layout.shard(split, number, count, version),
                    split=split,
                    rows=len(hand),
                    source_bytes=int(sizes[hands[-1]].sum()),
                    estimated_bytes=int(estimates[split] / count),
                )
            )
            fingerprint.update(tasks[-1].shard.encode() + hands[-1].tobytes())
    generation = Generation(
        version=version,
        fingerprint=fingerprint.hexdigest(),
        input_digest=input_digest,
        stamps_digest=rows.stamps_digest(),
        settings=settings,
        libraries=codec_versions(),
        converter=CONVERTER,
        index_has_crcs=True,
        columns=_columns(selection, earlier),
        class_count=len(selection.classes),
        rows_in=selection.rows_in,
        left_out=selection.left_out,
        new_rejects=selection.new_rejects,
        tasks=tuple(tasks),
    )
    return Draft(generation, selection, hands)


def _count_shards(
    split: str, selection: Selection, estimate: float, earlier: Sequence[Generation]
) -> int:
    records, settings = len(selection.splits[split]), selection.settings
    if settings.shards is None:
        return shard_count(
            records=records, total_bytes=estimate, shard_size_bytes=settings.shard_size_bytes
        )
    if earlier:
        records_a_shard: float = earlier[0].tasks[0].rows
    else:
        first = min(selection.splits, key=layout.split_order)
        records_a_shard = len(selection.splits[first]) / settings.shards
    return max(1, min(records, MAX_SHARDS, round(records / records_a_shard)))


def _columns(selection: Selection, earlier: Sequence[Generation]) -> dict[str, ColumnKind]:
    columns = {name: selection.rows.kinds[name] for name in selection.settings.keep}
    if selection.settings.folds:
        columns[FOLD_COLUMN] = "int"
    for name, kind in (earlier[0].columns if earlier else {}).items():
        if columns[name] != kind:
            raise SourceError(
                f"The column {name!r} holds {columns[name]} values, but in the dataset it is "
                f"{kind}. Correct the new rows, or build again with --overwrite."
            )
    return columns
