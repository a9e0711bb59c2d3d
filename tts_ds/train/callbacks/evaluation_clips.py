"""The validation clips that an evaluation in training speaks, with their prompts."""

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

# To listen to: one of each source and language, within these bounds.
_FEWEST_KEPT, _MOST_KEPT = 4, 12


@dataclass(frozen=True)
class _ListedClip:
    stored: ValidationSet
    place: int
    features: Mapping[str, Features]

    @property
    def name(self) -> str:
        return f"validation clip {self.place}"

    def read(self) -> Case:
        corpus = self.stored.corpora[self.place]
        case = case_in(self.stored.spans([self.place])[0], self.stored.languages[self.place])
        return replace(
            case, stored=self.features, corpus=corpus, speaker="/".join(filter(None, (corpus, case.speaker)))
        )


@dataclass(frozen=True)
class EvaluationClips:
    """The sources and their languages take turns."""

    listed: list[Listed]
    # Of each, in the run's validation set.
    places: list[int]
    # So many of the first are kept to listen to.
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
        """`features` are those of each source."""
        every = range(len(stored.corpora))
        listed: list[Listed] = [_ListedClip(stored, place, features.get(stored.corpora[place], {})) for place in every]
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
        places = _chosen(stored, count)
        kept = min(max(len(set(stored.origins)), _FEWEST_KEPT), _MOST_KEPT)
        return cls([listed[place] for place in places], places, kept, cloning)


def _chosen(stored: ValidationSet, count: int) -> list[int]:
    """Return `count` of the run's first clips, and then about as many of each source and language that was added."""
    by_addition = defaultdict(list)
    for index, corpus in enumerate(stored.corpora):
        by_addition[stored.additions.get(corpus, 0)].append(index)
    chosen: list[int] = []
    for_each_origin = 0
    for indexes in by_addition.values():
        origins = [stored.origins[index] for index in indexes]
        for_each_origin = for_each_origin or math.ceil(count / len(set(origins)))
        turns = in_turns(origins)[: min(count, for_each_origin * len(set(origins)))]
        chosen += [indexes[turn] for turn in turns]
    return chosen
