"""A loader's checkpoint: a step, and what must be the same for that step to mean the same."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from shardkit.errors import UnsupportedFormatError, UsageError

FORMAT = 1


class State(msgspec.Struct, frozen=True, kw_only=True):
    """`class_weights` is a digest, since there may be a weight for each of 200,000 classes.

    `native` marks the training order of TensorFlow's pure-graph mode.
    """

    format: int = FORMAT
    step: Annotated[int, msgspec.Meta(ge=0)]
    version: Annotated[int, msgspec.Meta(ge=1)]
    fingerprint: str
    split: str
    training: bool
    seed: int
    global_batch_size: int
    folds: list[int] | None
    class_power: float
    class_weights: str | None
    native: bool


def encode_state(state: State) -> dict[str, Any]:
    """Plain JSON values."""
    return msgspec.structs.asdict(state)


def decode_state(saved: object) -> State:
    """What `encode_state` gave, here or in an earlier release."""
    if isinstance(saved, Mapping):
        # Checkpoint libraries hand numbers back as NumPy scalars or tensors.
        saved = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in saved.items()}
        if isinstance(stored := saved.get("format"), int) and stored > FORMAT:
            raise UnsupportedFormatError(
                f"The loader state has format {stored}, and this shardkit reads up to {FORMAT}; "
                "upgrade shardkit to resume from it."
            )
    try:
        return msgspec.convert(saved, State)
    except msgspec.ValidationError as error:
        raise UsageError(
            f"This is not a loader's state ({error}). Pass what state_dict() returned."
        ) from None


def check_same_run(saved: State, own: State) -> None:
    """Refuse a state whose step would mean other batches here."""
    if saved.fingerprint != own.fingerprint:
        raise UsageError(
            f"The state is from another dataset: its fingerprint is {saved.fingerprint}, and this "
            f"one's is {own.fingerprint}. Open the dataset that the run began with, or use "
            "start_epoch in place of the state."
        )
    for name in State.__struct_fields__:
        theirs, ours = getattr(saved, name), getattr(own, name)
        if theirs != ours and name not in ("format", "step", "version"):
            raise UsageError(
                f"The state was saved with {name}={theirs!r}, but this loader has {ours!r}, which "
                f"gives other batches. Use the saved {name}, or start_epoch in place of the state."
            )
