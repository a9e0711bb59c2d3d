"""The data that a run has had: its present sampler, and each change that led to it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tts_ds.config.schema import Recipe
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.data.sampling.sampler import GlobalSampler, Position
from tts_ds.data.sampling.sources import Source, check_filters, open_sources
from tts_ds.errors import UserError
from tts_ds.models import parse_model
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.train.checkpointing import resume

# These say how clips are fetched, or are compared by what they point to.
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
    sampler: GlobalSampler
    # Each has the `update` that was the first on the new data, the `differences`, and the `tokens_before` it.
    changes: list[dict[str, Any]]
    # See migrations.py. It lasts until the data changes.
    matches_as_spelled: bool = False

    @classmethod
    def open(cls, recipe: Recipe, run: RunFolder, resumed: Checkpoint | None, is_new_branch: bool = False) -> Self:
        """`run` is the folder that `resumed` is of."""
        as_spelled = bool(resumed and resumed.state["matches_as_spelled"])
        as_before, seed = resumed.state["data"] if resumed else None, recipe.train.seed
        sources = open_sources(recipe.data, as_spelled=as_spelled, as_before=as_before)
        if not resumed:
            check_filters(sources, recipe.data)
            return cls(GlobalSampler(sources, recipe.data, seed), [])
        changes, start = resumed.state["data_changes"], resumed.state["data_start"]
        if differences := _differences(resumed, recipe, sources):
            _check_allowed(differences, recipe, run, resumed, sources, is_new_branch)
            check_filters(open_sources(recipe.data), recipe.data)
            change = {"differences": differences, "tokens_before": resumed.setup["vocabulary_size"]}
            changes = [*changes, {"update": resumed.update + 1, **change}]
            start, as_spelled, as_before = resumed.state["data_position"], False, None
        if changes and is_new_branch and not run.held_out.exists():
            raise UserError(
                f"{resumed.path} is not beside its run's {run.held_out.name}, without which its validation clips "
                "cannot be kept out of other data. Branch from the checkpoint in its run's folder."
            )
        if changes:
            sources = open_sources(recipe.data, ValidationSet.open(run.held_out).kept_out, as_spelled, as_before)
        return cls(GlobalSampler(sources, recipe.data, seed, Position(**start)), changes, as_spelled)

    def change_at(self, update: int) -> list[str]:
        return self.changes[-1]["differences"] if self.changes and self.changes[-1]["update"] == update else []

    def state(self, update: int) -> dict[str, Any]:
        return {
            "data": {source.name: source.describe() for source in self.sampler.sources},
            "data_start": dataclasses.asdict(self.sampler.start),
            "data_position": dataclasses.asdict(self.sampler.position(update)),
            "data_changes": self.changes,
            "matches_as_spelled": self.matches_as_spelled,
        }


def _differences(checkpoint: Checkpoint, recipe: Recipe, sources: Sequence[Source]) -> list[str]:
    changes = resume.changed_keys(checkpoint.recipe, recipe)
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
    differences: list[str],
    recipe: Recipe,
    run: RunFolder,
    resumed: Checkpoint,
    sources: Sequence[Source],
    is_new_branch: bool,
) -> None:
    """A branch may take another mix unasked. Other shards under an old name may be a mistake there too."""
    before = {name: data["fingerprint"] for name, data in resumed.state["data"].items()}
    is_replaced = any(before.get(source.name, source.fingerprint) != source.fingerprint for source in sources)
    if not (recipe.run.allow_data_change or (is_new_branch and not is_replaced)):
        raise resume.refusal(run, differences, "Undo them, or add run.allow_data_change=true if they are meant.")
    corpora = [source.fingerprint for source in sources]
    if parse_model(recipe.model)[0].numbers_speakers and corpora != list(before.values()):
        raise resume.refusal(run, differences, "Its model has weights for each speaker, so its shards must stay.")
