"""Chooses the validation clips that an evaluation in training speaks, and their prompts."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from tts_ds.data.format.index import Index
from tts_ds.data.format.sample import parse_sample
from tts_ds.data.loading.validation_set import ValidationSet
from tts_ds.evaluation.cases import Case, Listed, case_in
from tts_ds.evaluation.cloning import SpeakerClip, TrainingHistory, with_prompts
from tts_ds.features import Features
from tts_ds.utils.groups import in_turns

# The speech of one clip of each source and language is kept to listen to, within these bounds.
_FEWEST_KEPT, _MOST_KEPT = 4, 12


@dataclass(frozen=True)
class _ListedClip:
    """A clip of the run's validation set, which is read only when it is scored."""

    stored: ValidationSet
    index: int
    features: Mapping[str, Features]

    @property
    def name(self) -> str:
        return f"validation clip {self.index}"

    def read(self) -> Case:
        corpus = self.stored.corpora[self.index]
        case = case_in(self.stored.spans([self.index])[0], self.stored.languages[self.index])
        return replace(
            case, stored=self.features, corpus=corpus, speaker="/".join(filter(None, (corpus, case.speaker)))
        )


@dataclass(frozen=True)
class EvaluationClips:
    """The clips of a run's evaluations, ordered so that the sources and their languages take turns."""

    listed: list[Listed]
    # The index of each listed clip in the run's validation set.
    indexes: list[int]
    # The speech of this many of the first clips is kept to listen to.
    kept: int
    cloning: str = ""

    @classmethod
    def of(
        cls,
        stored: ValidationSet,
        features: Mapping[str, Mapping[str, Features]],
        count: int,
        is_prompted: bool,
        history: TrainingHistory,
        indexes: Sequence[Index],
    ) -> Self:
        """Choose about `count` clips, with prompts if wanted.

        `features` gives each source's stored features by name. `history` and the shards' `indexes` tell which speakers
        the model has been trained on.
        """
        every = range(len(stored.corpora))
        listed: list[Listed] = [_ListedClip(stored, index, features.get(stored.corpora[index], {})) for index in every]
        cloning = ""
        if is_prompted:
            names = [parse_sample(span).speaker for span in stored.iter_spans(every)]
            # Two sources may each have a speaker 1.
            speakers = [name and f"{corpus}/{name}" for corpus, name in zip(stored.corpora, names, strict=True)]
            unseen = {
                speaker for speaker, name in zip(speakers, names, strict=True) if name in stored.kept_out.speakers
            }
            seconds = (stored.column("milliseconds") / 1000).tolist()
            describe = partial(history.describe, held_out=unseen, indexes=indexes)
            listed, cloning = with_prompts(list(map(SpeakerClip, listed, speakers, seconds)), describe)
        chosen = _chosen(stored, count)
        kept = min(max(len(set(stored.origins)), _FEWEST_KEPT), _MOST_KEPT)
        return cls([listed[index] for index in chosen], chosen, kept, cloning)


def _chosen(stored: ValidationSet, count: int) -> list[int]:
    """Return the indexes of the validation clips to evaluate.

    The sources that the run began with give `count` clips. Each source and language added later gives about as many as
    each of those.
    """
    by_addition = defaultdict(list)
    for index, corpus in enumerate(stored.corpora):
        by_addition[stored.additions.get(corpus, 0)].append(index)
    chosen: list[int] = []
    per_origin = 0
    for indexes in by_addition.values():
        origins = [stored.origins[index] for index in indexes]
        per_origin = per_origin or math.ceil(count / len(set(origins)))
        turns = in_turns(origins)[: min(count, per_origin * len(set(origins)))]
        chosen += [indexes[turn] for turn in turns]
    return chosen
