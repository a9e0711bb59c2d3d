"""Finds which weights of a base model fit the model that is being fine-tuned, and supplies their values."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from tts_ds.config.schema import Recipe
from tts_ds.contract import LazyWeights, ModelSetup, TextProbed, TrainableModel
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.inference.loading import StoredModel
from tts_ds.models import build_model, family_class, parse_model
from tts_ds.monitor.statistics import WATCHED_ROWS
from tts_ds.runs.checkpoint import persistent_buffers
from tts_ds.train.checkpointing.growth import overlaid
from tts_ds.train.engine.deferred_init import build_deferred, initial_embedding_table, text_table_name
from tts_ds.train.phases import is_named
from tts_ds.train.start.inherited_keys import USE_FINETUNE

Shapes = Mapping[str, tuple[int, ...]]

_MISFITS_SHOWN = 5
# The base model counts as knowing the corpus's alphabet if at most this fraction of the text is new to it.
_FEW_NEW_SYMBOLS = 0.05


@dataclass(frozen=True)
class LoadReport:
    """A comparison, by name, of the new model's weights and buffers with those of its base model."""

    # The new model's shape of each weight that the base model has values for.
    taken: Shapes
    # The taken weights that have more rows now, for new tokens or languages.
    grown: list[str]
    # The weights that have a row for each speaker, with the dimension that holds those rows.
    by_speaker: dict[str, int]
    missing: list[str]
    # The missing weights that a model has only with several languages, or with a quality score.
    for_languages: list[str]
    unused: list[str]
    text_table: str | None

    @classmethod
    def of(cls, base_model: StoredModel, weights: LazyWeights, recipe: Recipe, setup: ModelSetup) -> Self:
        """Compare the two models, and refuse weights whose shapes do not fit.

        To learn which weights depend on the vocabulary or the speakers, it builds the model with other sizes of those.
        """

        def built(**sizes: Any) -> TrainableModel:
            return build_deferred(lambda: build_model(recipe.model, dataclasses.replace(setup, **sizes))).model

        model, then = built(), base_model.setup
        shapes = of_old_speakers = _shapes(model)
        by_speaker = {}
        if model.numbers_speakers:
            # Of a single speaker, a model may have other layers too.
            some, more = (_shapes(built(speakers=count)) for count in (2, 3))
            differing = {
                name: [a != b for a, b in zip(some[name], more[name], strict=True)] for name in shapes if name in some
            }
            by_speaker = {name: axes.index(True) for name, axes in differing.items() if any(axes)}
            of_old_speakers = _shapes(built(speakers=then.speakers))
        as_then = {key: getattr(then, key) for key in ("vocabulary_size", "languages", "quality_scale")}
        of_old_tokens = shapes if dataclasses.replace(setup, **as_then) == setup else _shapes(built(**as_then))
        taken = {name: shape for name, shape in shapes.items() if name in weights}
        knows_someone = bool(matched_speakers(setup, then))
        taken = {
            name: shape
            for name, shape in taken.items()
            if (knows_someone and name in of_old_speakers if name in by_speaker else of_old_speakers.get(name) == shape)
        }
        then_shapes = {name: (of_old_speakers if name in by_speaker else of_old_tokens)[name] for name in taken}
        _check_shapes(base_model, weights, recipe, then_shapes)
        return cls(
            taken=taken,
            grown=[name for name, shape in taken.items() if of_old_tokens[name] != shape],
            by_speaker=by_speaker,
            missing=[name for name in shapes if name not in taken],
            for_languages=[name for name in shapes if name not in of_old_tokens],
            unused=[name for name in weights if name not in taken],
            text_table=text_table_name(model) if isinstance(model, TextProbed) else None,
        )

    def check_frozen(self, freeze: Sequence[str]) -> None:
        """Refuse to freeze weights that the base model has no values for.

        The weights for languages may be frozen, as they start at zero.
        """
        untrained = [name for name in (*self.grown, *self.missing) if name not in self.for_languages]
        if stuck := [name for name in untrained if is_named(name, freeze)]:
            raise UserError(
                f"finetune.freeze would keep untrained values in {', '.join(stuck)}, which the source lacks in whole "
                "or in part. Leave them out of it."
            )

    def check_kept(self, kept: Sequence[str]) -> None:
        """Refuse a corpus or keys that need new weights in the modules that a family never trains."""
        if stuck := [name for name in (*self.grown, *self.missing) if is_named(name, kept)]:
            raise UserError(
                f"This model keeps {', '.join(stuck[:_MISFITS_SHOWN])} as the source has them, and the source lacks "
                "them in whole or in part. Use the source's own shards and keys, or fine-tune the source first."
            )


class BaseWeights:
    """The initial weights of a fine-tuning run: the base model's where they fit, and untrained ones elsewhere."""

    def __init__(self, base_model: StoredModel, recipe: Recipe, setup: ModelSetup, world: World) -> None:
        self.base_model = base_model
        self.speakers = matched_speakers(setup, base_model.setup)
        self._speaker_count = setup.speakers
        self._weights = world.run_on_all(lambda: _weights_for(base_model, recipe, setup))
        self.report = world.run_on_rank0(lambda: LoadReport.of(base_model, self._weights, recipe, setup))
        world.run_on_all(lambda: self.report.check_frozen(recipe.finetune.freeze))
        world.run_on_all(lambda: self.report.check_kept(family_class(recipe.model["family"]).kept_from_base_model))
        # This is read now, as the base model may be a live run that prunes its checkpoints.
        self.text_table = world.run_on_rank0(lambda: self._text_table(recipe, setup))

    def start(self, name: str, initial: Tensor, span: slice = slice(None)) -> Tensor:
        """Return a range of a flattened weight as it is before the first update.

        `initial` holds the same range of an untrained model.
        """
        if name not in self.report.taken:
            return initial
        whole = torch.zeros(self.report.taken[name], dtype=initial.dtype)
        whole.view(-1)[span] = initial
        old = self._weights[name]
        if (axis := self.report.by_speaker.get(name)) is None:
            return overlaid(whole, old).view(-1)[span].clone()
        # Rows that a family keeps for itself come first.
        spare = whole.shape[axis] - self._speaker_count
        rows = {row: row for row in range(spare)} | {spare + now: spare + then for now, then in self.speakers.items()}
        taken = old.index_select(axis, torch.tensor(list(rows.values()))).to(whole.dtype)
        return whole.index_copy(axis, torch.tensor(list(rows)), taken).view(-1)[span].clone()

    def load_into(self, tensors: Mapping[str, Tensor]) -> None:
        """Overwrite untrained tensors, by name, with the base model's values wherever it has any."""
        with torch.no_grad():
            for name, tensor in tensors.items():
                tensor.copy_(self.start(name, tensor.flatten()).view(tensor.shape))

    def fine_tuning_keys(self, recipe: Recipe, symbols: Counter[str]) -> Mapping[str, Any]:
        """Return the model keys that the family wants for this fine-tuning. `symbols` counts those of the corpus."""
        unknown = sum(self.base_model.tokenizer.missing(symbols).values())
        # Weights that are missing only because of other speakers or languages say nothing of the alphabet.
        lost = set(self.report.missing) - {*self._weights, *self.report.for_languages}
        is_whole = self.base_model.speaks and not lost
        knows_text = is_whole and unknown <= _FEW_NEW_SYMBOLS * symbols.total()
        return family_class(recipe.model["family"]).fine_tuning_keys(recipe.train.updates, knows_text)

    def changes(self, recipe: Recipe) -> list[str]:
        """Describe each model key, and the phoneme voice, that the recipe sets differently from the base model."""
        return list(_changes(self.base_model, recipe))

    def _text_table(self, recipe: Recipe, setup: ModelSetup) -> Tensor | None:
        """Return the first rows of the text embedding that the run starts with, to measure its drift from."""
        if not self.report.text_table:
            return None
        table = initial_embedding_table(lambda: build_model(recipe.model, setup, recipe.train.seed))
        self.load_into({self.report.text_table: table})
        return table[:WATCHED_ROWS].clone()


def _weights_for(base_model: StoredModel, recipe: Recipe, setup: ModelSetup) -> LazyWeights:
    """Return the base model's weights under the names that the new model uses."""
    if family_class(recipe.model["family"]).taken_from is TrainableModel.taken_from:
        return base_model.weights
    model = build_deferred(lambda: build_model(recipe.model, setup)).model
    return model.taken_from(base_model.weights, parse_model(base_model.recipe.model)[1])


def matched_speakers(now: ModelSetup, then: ModelSetup) -> dict[int, int]:
    """Map the number of each present speaker to the base model's speaker of the same name.

    A run on one source calls a speaker NAME where a run on several has SOURCE/NAME, and the two forms match.
    """
    exact = {name: number for number, name in enumerate(then.speaker_names)}
    short = [[name.partition("/")[2] or name for name in setup.speaker_names] for setup in (now, then)]
    counts = [Counter(names) for names in short]
    unique = {name: number for number, name in enumerate(short[1]) if counts[0][name] == counts[1][name] == 1}
    found = {}
    for number, (name, bare) in enumerate(zip(now.speaker_names, short[0], strict=True)):
        if name in exact or (bare in unique and (bare == name or bare in exact)):
            found[number] = exact.get(name, unique.get(bare, 0))
    return found


def _shapes(model: TrainableModel) -> Shapes:
    return {
        name: tuple(tensor.shape) for name, tensor in (*model.named_parameters(), *persistent_buffers(model).items())
    }


def _changes(base_model: StoredModel, recipe: Recipe) -> Iterator[str]:
    for key, change in base_model.recipe.changes_to(recipe).items():
        if key == "text.phonemes" or (
            key.startswith("model.") and key.removeprefix("model.") in base_model.recipe.model
        ):
            yield change


def _check_shapes(base_model: StoredModel, weights: LazyWeights, recipe: Recipe, shapes: Shapes) -> None:
    """Refuse a base model whose weights do not have the shapes that the recipe's keys give them."""
    misfits = [
        f"{name} is {list(shape)}, and {list(weights.shapes[name])} in the source"
        for name, shape in shapes.items()
        if shape != tuple(weights.shapes[name])
    ]
    if misfits or not shapes:
        count = f"{len(misfits)} weights of" if misfits else "The weights of"
        problem = f"{count} {recipe.finetune.source} do not fit the model that these keys describe. {USE_FINETUNE}"
        raise UserError("\n  ".join([problem, *_changes(base_model, recipe), *misfits[:_MISFITS_SHOWN]]))
