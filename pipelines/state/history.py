"""Reading back what earlier builds did with each row."""

from collections.abc import Sequence

import pyarrow as pa

from shardkit.dataset import Dataset
from shardkit.errors import CorruptDatasetError, NotFoundError
from shardkit.format import layout
from shardkit.format.parquet import read_listed_table
from shardkit.support.threads import map_in_order

from ..planning.history import OUTCOME_SCHEMA, History
from .receipts import read_receipt, readable_receipt
from .shard_plan import ShardPlan

_READERS = 16


def read_history(dataset: Dataset, plans: Sequence[ShardPlan]) -> History:
    """Every record and reject of a published version."""
    try:
        outcomes = read_outcomes(dataset.uri, plans, strict=True)
        return History(
            classes=dataset.classes,
            written=outcomes.filter(outcomes["reason"].is_null()),
            rejects=read_listed_table(dataset.uri, dataset.manifest.rejects_file),
        )
    except NotFoundError as error:
        raise CorruptDatasetError(
            f"{error} An append needs all of the {layout.INTERNAL} folder. Run the command that "
            "last built the dataset to restore it."
        ) from error


def read_outcomes(root: str, plans: Sequence[ShardPlan], *, strict: bool) -> pa.Table:
    """What became of each row that was converted. Unless `strict`, lost receipts are left out."""

    def read(uri: str) -> pa.Table:
        receipt = read_receipt(uri) if strict else readable_receipt(uri)
        return receipt[1].select(OUTCOME_SCHEMA.names) if receipt else OUTCOME_SCHEMA.empty_table()

    uris = [plan.receipt_uri(root, task) for plan in plans for task in plan.tasks]
    return pa.concat_tables(map_in_order(read, uris, workers=_READERS))
