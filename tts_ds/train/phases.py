"""Works out which of a model's training phases a run is in, and which weights train in it."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from tts_ds.contract import Phase, TrainableModel
from tts_ds.errors import UserError, suggest
from tts_ds.runs.checkpoint import Checkpoint


def phases_after(checkpoint: Checkpoint | None, planned: Sequence[Phase]) -> Sequence[Phase]:
    """Return the planned training phases, with those that began before the checkpoint keeping their first updates.

    Otherwise a longer train.updates would send the run back to an earlier phase.
    """
    if checkpoint is None:
        return planned
    starts = checkpoint.state["phase_starts"]
    begun = {name: first for name, first in starts.items() if first <= checkpoint.update}
    if not begun.keys() & {phase.name for phase in planned}:
        return planned
    present = max(index for index, phase in enumerate(planned) if phase.name in begun)
    phases = [replace(phase, first_update=begun[phase.name]) for phase in planned if phase.name in begun]
    for phase in planned[present + 1 :]:
        earliest = max(checkpoint.update, phases[-1].first_update) + 1
        phases.append(replace(phase, first_update=max(phase.first_update, earliest)))
    return phases


def phase_at(phases: Sequence[Phase], update: int, last: int) -> tuple[Phase, range]:
    """Return the training phase that an update falls in, and the range of its updates. The run ends at `last`."""
    later = [phase.first_update for phase in phases if phase.first_update > update]
    phase = [phase for phase in phases if phase.first_update <= update][-1]
    return phase, range(phase.first_update, min([*later, last + 1]))


def is_trained(name: str, model: TrainableModel, phase: Phase, freeze: Sequence[str] = ()) -> bool:
    """Return whether the named weight trains in this training phase, given the patterns of `finetune.freeze`."""
    trained = tuple(f"{child}." for part in phase.parts for child in model.parts()[part])
    return name.startswith(trained) and not is_named(name, (*phase.frozen, *freeze))


def is_named(name: str, patterns: Sequence[str]) -> bool:
    """Return whether any of the patterns matches this weight's name, or the name of a module that holds it."""
    return any(fnmatchcase(f"{name}.", f"{pattern.strip().rstrip('.')}.*") for pattern in patterns)


def check_freeze(model: TrainableModel, phases: Sequence[Phase], freeze: Sequence[str]) -> None:
    """Refuse a `finetune.freeze` with a pattern that matches nothing, or that leaves an optimizer nothing to train."""
    if not freeze:
        return
    names = [name for name, _ in model.named_parameters()]
    for pattern in freeze:
        if not any(is_named(name, [pattern]) for name in names):
            modules = {".".join(name.split(".")[:depth]) for name in names for depth in (1, 2)}
            raise UserError(f"finetune.freeze has {pattern!r}, which names no weight. {suggest(pattern, modules)}")
    for phase in phases:
        for part in phase.parts:
            children = model.parts()[part]
            if not any(is_named(name, children) and is_trained(name, model, phase, freeze) for name in names):
                raise UserError(
                    f"finetune.freeze leaves the {part} nothing to train in phase {phase.name}. "
                    f"Leave some of {', '.join(children)} out of it."
                )
