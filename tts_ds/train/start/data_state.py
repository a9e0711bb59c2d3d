"""Opens a run's sources, and keeps the record of how its data has changed from one resume to the next."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tts_ds.config.schema import Recipe
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.sampling.sampler import GlobalSampler, Position
from tts_ds.data.sampling.sources import Source, check_filters, open_sources
from tts_ds.errors import UserError
from tts_ds.models import family_class
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.start.kind import Start

# Keys that end like this say only how clips are fetched, or are compared by what they point to. So they may differ
# between nodes and between starts.
LOCAL_KEYS = (
    ".path",
    ".exclude",
    ".codec",
    ".workers",
    ".retry_seconds",
    ".max_damaged_share",
    ".cache_dir",
    ".cache_gigabytes",
)


@dataclass(frozen=True)
class DataState:
    """A run's present sampler, and each change of data that led to it."""

    sampler: GlobalSampler
    # Each change has the first `update` on the new data, the `differences` in words, and the `tokens_before` it.
    changes: list[dict[str, Any]]
    # A run of format 1 compares languages and excluded paths as they are spelled, until its data changes.
    matches_as_spelled: bool = False

    @classmethod
    def open(cls, recipe: Recipe, start: Start) -> Self:
        """Open the sources and set the sampler to where the run is. A change of data must have been allowed."""
        checkpoint, seed = start.checkpoint, recipe.train.seed
        if not checkpoint:
            sources = open_sources(recipe.data)
            check_filters(sources, recipe.data)
            return cls(GlobalSampler(sources, recipe.data, seed), [])
        state, held_out = checkpoint.state, start.home.held_out
        changes, position, as_spelled = state["data_changes"], state["data_start"], state["matches_as_spelled"]
        as_before: dict[str, Any] | None = state["data"]
        sources = open_sources(recipe.data, as_spelled=as_spelled, as_before=as_before)
        if differences := _differences(checkpoint, recipe, sources):
            _check_allowed(differences, recipe, start, state["data"], sources)
            check_filters(open_sources(recipe.data), recipe.data)
            change = {"differences": differences, "tokens_before": checkpoint.setup["vocabulary_size"]}
            changes = [*changes, {"update": checkpoint.update + 1, **change}]
            position, as_spelled, as_before = state["data_position"], False, None
        if changes and start.kind == "branch" and not held_out.exists():
            raise UserError(
                f"{checkpoint.path} is not beside its run's {held_out.name}, without which its validation clips "
                "cannot be kept out of other data. Branch from the checkpoint in its run's folder."
            )
        if changes:
            sources = open_sources(recipe.data, ValidationSet.open(held_out).kept_out, as_spelled, as_before)
        return cls(GlobalSampler(sources, recipe.data, seed, Position(**position)), changes, as_spelled)

    def change_at(self, update: int) -> list[str]:
        """Return the differences in words if this is the first update on new data, and otherwise nothing."""
        return self.changes[-1]["differences"] if self.changes and self.changes[-1]["update"] == update else []

    def state(self, update: int) -> dict[str, Any]:
        """Return the fields of state.json that describe the data and the position in it after this update."""
        return {
            "data": {source.name: source.describe() for source in self.sampler.sources},
            "data_start": dataclasses.asdict(self.sampler.start),
            "data_position": dataclasses.asdict(self.sampler.position(update)),
            "data_changes": self.changes,
            "matches_as_spelled": self.matches_as_spelled,
        }


def _differences(checkpoint: Checkpoint, recipe: Recipe, sources: Sequence[Source]) -> list[str]:
    """Describe each way in which the data keys or the shards differ from those of the checkpoint."""
    changes = checkpoint.recipe.changes_to(recipe)
    found = [change for key, change in changes.items() if key.startswith("data.") and not key.endswith(LOCAL_KEYS)]
    earlier, names = checkpoint.state["data"], [source.name for source in sources]
    if list(earlier) != names:
        found.append(f"the sources were {', '.join(earlier)} and are now {', '.join(names)}")
    for source in sources:
        now = source.describe()
        before = earlier.get(source.name, now)
        if before["fingerprint"] != now["fingerprint"]:
            sizes = [f"{data['clips']} clips, {data['seconds'] / 3600:.2f} hours" for data in (before, now)]
            found.append(f"{source.index.location} ({sizes[1]}) is not the corpus that it was trained on ({sizes[0]})")
        if before["exclusions"] != now["exclusions"]:
            found.append(f"data.exclude leaves other clips out of {source.index.location}")
    return found


def _check_allowed(
    differences: list[str], recipe: Recipe, start: Start, saved_data: dict[str, Any], sources: Sequence[Source]
) -> None:
    """Refuse a change of data that the user has not allowed, or that the model cannot take.

    A run that branches off another may change the mix of data freely, but not the shards behind a source's name.
    """
    before = {name: data["fingerprint"] for name, data in saved_data.items()}
    is_replaced = any(before.get(source.name, source.fingerprint) != source.fingerprint for source in sources)
    if not (recipe.run.allow_data_change or (start.kind == "branch" and not is_replaced)):
        raise start.refusal(differences, "Undo them, or add run.allow_data_change=true if they are meant.")
    corpora = [source.fingerprint for source in sources]
    if family_class(recipe.model["family"]).numbers_speakers and corpora != list(before.values()):
        raise start.refusal(differences, "Its model has weights for each speaker, so its shards must stay.")
