"""What a built-in source learns while it is listed, besides its rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from shardkit.wording import option

from .rules import ListingRules, dataset_rules


@dataclass(frozen=True, kw_only=True)
class Sign:
    """Evidence that a source has been misread.

    Attributes:
        evidence: Whole sentences.
        reading: The other reading, to follow "To": "leave the masks out".
        remedy: The options that give it.
        is_strong: Whether it is reason enough to stop.
        spoils_classes: Whether the top folders cannot be the classes.
        rejected_rows: How many rejects it explains. It is strong if they would fail the build.
    """

    evidence: str
    reading: str = ""
    remedy: Mapping[str, Any] = field(default_factory=dict)
    is_strong: bool = False
    spoils_classes: bool = False
    rejected_rows: int = 0


@dataclass
class Findings:
    """Gathered as the listing goes.

    Attributes:
        notes, warnings: What the user should be told, a sentence each.
        left_out: Rows that were dropped, counted by reason.
        unused_files: Images that no row uses.
        folder_splits: The splits whose rows are their files, with no label file.
        guessed_label: The column that was taken for the label, if it was not named.
        class_order: The classes that the source declares, used or not, each with its COCO category.
        takes_label_column: Whether the source has options for the columns of its label files.
    """

    rules: ListingRules = field(default_factory=lambda: dataset_rules() or ListingRules())
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    signs: list[Sign] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    unused_files: int = 0
    folder_splits: list[str] = field(default_factory=list)
    guessed_label: str | None = None
    class_order: dict[str, int | None] = field(default_factory=dict)
    takes_label_column: bool = False
    is_separator_given: bool = False

    def corrects(self, fault: str) -> bool:
        """Whether to avoid a fault of the first rules. If not, the user is warned."""
        if self.rules.version < 2:
            self.warnings.append(
                f"The dataset keeps the rules that it began with, by which {fault}. "
                f"{option('overwrite', True)} would correct that."
            )
        return self.rules.version >= 2

    def record(self, **options: Any) -> None:
        """Put options among the rules."""
        self.rules = replace(self.rules, **options)

    def given_or_own(self, name: str, given: Any) -> Any:
        """An option that is among the rules: as it was given, or else as the dataset has it."""
        if given:
            self.record(**{name: given})
        elif own := getattr(self.rules, name):
            self.notes.append(f"Using the dataset's own {option(name, own)}.")
        return getattr(self.rules, name)
