"""Measuring voice cloning: each validation clip is prompted with another clip of its speaker."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tts_ds.audio.decode import AudioError
from tts_ds.data.format.index import Index
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.inference.prompts import MAX_PROMPT_SECONDS

_HOLD_OUT_SPEAKERS = "`tts-ds prepare --held-out-by speaker`"
# This many other clips of the speaker are tried, to find one that can be read and says other words.
_CANDIDATES = 4
# In format 2, `segment` numbered the voices of each recording separately, as in talk.flac#1.
_NAMED_BY_RECORDING = re.compile(r".+#\d+")
# Now it links voices across recordings with a speaker model, and gives them names like this.
_NAMED_BY_VOICE = re.compile(r"voice-[0-9a-f]{12}")


class SpeakerClip(NamedTuple):
    """A validation clip with its speaker and its length."""

    clip: Listed
    # Empty where the corpus names nobody.
    speaker: str
    seconds: float


@dataclass(frozen=True)
class TrainingHistory:
    """Which shards a model was trained on, and whether it was fine-tuned, to tell if a voice is unseen."""

    # The fingerprints of all shards that its run has read, with those of the runs that it was branched from.
    # Empty if the model does not record them.
    shards: Collection[str] = ()
    # True if it began from another model's weights. What that model heard is not on record.
    is_fine_tuned: bool = False

    def describe(self, speakers: Collection[str], held_out: Collection[str], indexes: Sequence[Index]) -> str:
        """Say in a sentence or two whether the model has heard the voices of some validation speakers.

        `indexes` are the shards that the speakers come from, and `held_out` the speakers that those hold out whole.
        A name identifies a voice only within one set of shards, so any other training data leaves the question open.
        """
        if not self.shards:
            return "The model does not record what it was trained on, so it may have heard these voices."
        if not any(index.summary.fingerprint in self.shards for index in indexes):
            return "The model was trained on other shards, which may hold the same voices."
        if heard := len(set(speakers) - set(held_out)):
            return (
                f"Training hears {heard:,} of those {len(speakers):,} speakers. "
                f"To measure the cloning of new voices, use {_HOLD_OUT_SPEAKERS}."
            )
        left_out = f"Training leaves out the clips of those {len(speakers):,} speakers"
        if self.is_fine_tuned:
            return f"{left_out}, but the model was fine-tuned from another, which may have heard their voices."
        if len(self.shards) > 1:
            return f"{left_out}, but it has read several sets of shards, which may hold one voice under two names."
        names = [name for index in indexes for name in index.speaker_names()]
        if any(map(_NAMED_BY_RECORDING.fullmatch, names)):
            return (
                f"{left_out}, but these shards name speakers by recording, so it may hear the same people in other "
                "recordings. Run `tts-ds segment` into a new folder to link them."
            )
        if "" in names:
            return f"{left_out}, but it hears clips that name no speaker, which may be theirs."
        if any(map(_NAMED_BY_VOICE.fullmatch, names)):
            return (
                f"{left_out}. As far as a speaker model can tell it hears none of their voices, so this is zero-shot."
            )
        return f"Training hears none of those {len(speakers):,} speakers, so this is zero-shot."


@dataclass(frozen=True)
class _PromptedClip:
    """A clip that is read together with its prompt, the first usable one of some candidates."""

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


def with_prompts(clips: Sequence[SpeakerClip], describe: Callable[[set[str]], str]) -> tuple[list[Listed], str]:
    """Pair each clip with the next clips of its speaker as prompts, and return the pairs with a note for the user.

    `describe` is given the speakers that have prompts, and says whether the model has heard them.
    """
    by_speaker = defaultdict(list)
    for index, clip in enumerate(clips):
        if clip.speaker and clip.seconds <= MAX_PROMPT_SECONDS:
            by_speaker[clip.speaker].append(index)
    turns = {index: turn for indexes in by_speaker.values() for turn, index in enumerate(indexes)}
    listed = []
    for index, clip in enumerate(clips):
        partners, turn = by_speaker.get(clip.speaker, []), turns.get(index, -1)
        following = (partners[(turn + 1 + step) % len(partners)] for step in range(min(_CANDIDATES, len(partners))))
        listed.append(_PromptedClip(clip.clip, [clips[other].clip for other in following if other != index]))
    speakers = {clip.speaker for clip, prompted in zip(clips, listed, strict=True) if prompted.candidates}
    if not speakers:
        return [clip.clip for clip in clips], (
            "Cloning cannot be measured, as no named speaker has two validation clips, so the texts are spoken without "
            f"a prompt. Give each clip its speaker, and hold whole speakers out with {_HOLD_OUT_SPEAKERS}."
        )
    count = sum(bool(prompted.candidates) for prompted in listed)
    note = f"{count:,} of {len(clips):,} validation clips are prompted with another clip of their speaker."
    return [*listed], f"{note} {describe(speakers)}"


def _words(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
