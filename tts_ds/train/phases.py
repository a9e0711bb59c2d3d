"""Which of a family's phases a run is in."""

from collections.abc import Sequence
from dataclasses import replace

from tts_ds.checkpoint import Checkpoint
from tts_ds.contract import Phase


def phases_after(checkpoint: Checkpoint | None, planned: Sequence[Phase]) -> Sequence[Phase]:
    """Phases that have begun keep their starts. Otherwise a longer train.updates would send the run back to one."""
    if checkpoint is None:
        return planned
    starts: dict[str, int] = checkpoint.state.get("phase_starts", {})
    begun = {name: first for name, first in starts.items() if first <= checkpoint.update}
    if not begun.keys() & {phase.name for phase in planned}:
        return planned
    present = max(place for place, phase in enumerate(planned) if phase.name in begun)
    phases = [replace(phase, first_update=begun[phase.name]) for phase in planned if phase.name in begun]
    for phase in planned[present + 1 :]:
        earliest = max(checkpoint.update, phases[-1].first_update) + 1
        phases.append(replace(phase, first_update=max(phase.first_update, earliest)))
    return phases


def phase_at(phases: Sequence[Phase], update: int, last: int) -> tuple[Phase, range]:
    """The phase that holds `update`, and all its updates."""
    later = [phase.first_update for phase in phases if phase.first_update > update]
    phase = [phase for phase in phases if phase.first_update <= update][-1]
    return phase, range(phase.first_update, min([*later, last + 1]))
