"""Zero-shot evaluation: each validation clip is prompted with another clip of its speaker."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tts_ds.audio.decode import AudioError
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.inference.prompts import MAX_PROMPT_SECONDS

_HOLD_OUT_SPEAKERS = "`tts-ds prepare --held-out-by speaker`"
# Other clips of the speaker that are tried, for one that can be read and says other words.
_CANDIDATES = 4


class Voiced(NamedTuple):
    clip: Listed
    # Empty where the corpus names nobody.
    speaker: str
    seconds: float


@dataclass(frozen=True)
class _Prompted:
    target: Listed
    candidates: Sequence[Listed]

    @property
    def name(self) -> str:
        return self.target.name

    def read(self) -> Case:
        case = self.target.read()
        for candidate in self.candidates:
            try:
                prompt = candidate.read()
            except AudioError:
                continue
            if _words(prompt.text) != _words(case.text):
                return replace(case, prompt=prompt.recording, prompt_text=prompt.text, prompt_case=prompt)
        return replace(case, has_free_voice=True)


def with_prompts(clips: Sequence[Voiced], unseen: Collection[str]) -> tuple[list[Listed], str]:
    """The same clips, and what the user should be told. `unseen` are the speakers that training leaves out."""
    places = defaultdict(list)
    for place, clip in enumerate(clips):
        if clip.speaker and clip.seconds <= MAX_PROMPT_SECONDS:
            places[clip.speaker].append(place)
    ranks = {place: rank for own in places.values() for rank, place in enumerate(own)}
    listed = []
    for place, clip in enumerate(clips):
        own, rank = places.get(clip.speaker, []), ranks.get(place, -1)
        following = (own[(rank + 1 + step) % len(own)] for step in range(min(_CANDIDATES, len(own))))
        listed.append(_Prompted(clip.clip, [clips[other].clip for other in following if other != place]))
    speakers = {clip.speaker for clip, prompted in zip(clips, listed, strict=True) if prompted.candidates}
    if not speakers:
        return [clip.clip for clip in clips], (
            "Cloning cannot be measured, as no named speaker has two validation clips, so the texts are spoken without "
            f"a prompt. Give each clip its speaker, and hold whole speakers out with {_HOLD_OUT_SPEAKERS}."
        )
    count = sum(bool(each.candidates) for each in listed)
    note = f"{count:,} of {len(clips):,} validation clips are prompted with another clip of their speaker. "
    if seen := len(speakers - set(unseen)):
        note += (
            f"Training hears {seen:,} of those {len(speakers):,} speakers, so this is not zero-shot: "
            f"for that, use {_HOLD_OUT_SPEAKERS}."
        )
    else:
        note += f"Training hears none of those {len(speakers):,} speakers, so this is zero-shot."
    return [*listed], note


def _words(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
