"""Lists the fields of a checkpoint's state.json, with their types. This file loads without torch."""

from typing import Any, NotRequired, TypedDict


class State(TypedDict):
    """A checkpoint's state.json, once migrations.py has filled in what an earlier format lacks.

    The file also holds the text front end's settings, and each callback's state under the callback's name.
    """

    version: int
    update: int
    # The number of ranks that wrote it, and so of its files of slices.
    ranks: int
    # Every key of the recipe by section, and which of them the user's own files set.
    recipe: dict[str, Any]
    given: dict[str, Any] | None
    # The fields of `ModelSetup`, and those of `Parent` for a branch.
    setup: dict[str, Any]
    parent: dict[str, Any] | None

    # The fingerprint, size and filters of each source.
    data: dict[str, Any]
    # The sampler's position when the data last changed, and its position after this update.
    data_start: dict[str, Any]
    data_position: dict[str, Any]
    data_changes: list[dict[str, Any]]
    matches_as_spelled: bool
    # The tokens that training has not met yet.
    unseen_tokens: list[int]

    # The present phase, whether the model can speak in it, and the first update of each phase.
    phase: str
    speaks: bool
    phase_starts: dict[str, int]
    # The shape of each parameter, and which files hold its slices (see slices.py).
    parameters: dict[str, list[int]]
    slices: dict[str, list[list[int]]] | None
    has_ema: bool
    # The digest of each frozen network, which is not saved itself.
    frozen: dict[str, str]
    # The count of steps and the loss scale of each part's optimizer.
    optimizers: dict[str, Any]
    # The fields of the learning rate's `Rate`.
    rate: dict[str, float] | None
    # The updates whose checkpoints are never pruned.
    protected: list[int]
    # The text monitor's verdict, for a family that is probed.
    monitor: NotRequired[dict[str, Any]]
