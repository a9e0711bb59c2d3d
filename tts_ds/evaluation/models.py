"""The recogniser, the speaker model and the MOS predictor, any of which may be absent, and their scores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch

from tts_ds.audio.sound import Sound
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.mcd import distances
from tts_ds.evaluation.metrics import Score, Tally
from tts_ds.pretrained.asr import ASRModel, Recognition, Utterance
from tts_ds.pretrained.mos import MOSModel
from tts_ds.pretrained.speaker import load_speaker_model
from tts_ds.text.comparison.words import error_tallies, likely_language
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import tag_or_label
from tts_ds.utils.console import log

T = TypeVar("T")

# Speech is judged up to this many times its recording's length, and some seconds more. Its duration counts in full.
_LONGEST_SHARE, _SPARE_SECONDS = 3, 5
_AS_WRITTEN = FrontEnd()


@dataclass(frozen=True)
class EvalModelSettings:
    asr: str | None
    speaker_model: str | None
    spell_digits: bool
    language: str | None
    mos_model: str | None = None


def named(model: str | None) -> str | None:
    return None if model is None or model.lower() == "none" else model


class EvalModels:
    def __init__(self, settings: EvalModelSettings, in_recipe: bool = False, optional: Collection[str] = ()) -> None:
        """The models of the `optional` fields, which the user did not ask for, are left out if they cannot be had."""
        self.settings = settings

        def setting(field: str) -> str:
            return f"eval.{field}" if in_recipe else f"--{field.replace('_', '-')}"

        def loaded(field: str, load: Callable[[str, str], T]) -> T | None:
            try:
                return None if (name := getattr(settings, field)) is None else load(name, setting(field))
            except UserError as error:
                if field not in optional:
                    raise
                log.warning(f"The evaluation does without one of its models. {error}")
                self.settings = replace(self.settings, **{field: None})  # type: ignore[arg-type]
                return None

        self._language_setting = language = setting("language")
        self._speaker = loaded("speaker_model", load_speaker_model)
        self._recogniser = recogniser = loaded("asr", ASRModel)
        if settings.language and recogniser and recogniser.languages and not recogniser.code_of(settings.language):
            known = ", ".join(sorted(recogniser.languages))
            raise UserError(
                f"{language} is {settings.language!r}, which {settings.asr} does not know. Give one of {known}."
            )
        self._mos = loaded("mos_model", MOSModel)
        self._assumed_language = ""

    @classmethod
    def on_every_rank(
        cls, world: World, settings: EvalModelSettings, in_recipe: bool = False, optional: Collection[str] = ()
    ) -> Self:
        """The first rank goes ahead, so that the others find the download done, and take the same models."""
        first = world.run_on_all(lambda: cls(settings, in_recipe, optional) if world.is_main else None)
        found = world.run_on_rank0(lambda: first.settings if first else settings)
        return world.run_on_all(lambda: first or cls(found, in_recipe))

    def to(self, device: torch.device) -> None:
        for model in (self._recogniser, self._speaker, self._mos):
            if model:
                model.to(device)

    def assume_language_of(self, cases: Sequence[Case]) -> str | None:
        """Settles the language of clips that name none, from a few of them. Returns what the user should be told."""
        self._assumed_language = ""
        if not (self._recogniser and self._recogniser.languages) or all(map(self._language_of, cases)):
            return None
        self._assumed_language = likely_language(case.text for case in cases)
        outcome = self._assumed_language or "left to the recogniser, which often guesses wrong on short or poor speech"
        return f"The clips name no known language, so it is {outcome}. Set {self._language_setting} to choose it."

    def score(
        self, cases: Mapping[int, Case], sounds: Mapping[int, Sound], front_end: FrontEnd = _AS_WRITTEN
    ) -> list[Score]:
        """Both are by place, and only the cases with a sound are scored."""
        heard: Sequence[Recognition | None] = [None] * len(sounds)
        if self._recogniser:
            heard = self._recogniser.transcribe(
                [
                    Utterance(_bounded(sound, cases[place]), cases[place].text, self._language_of(cases[place]))
                    for place, sound in sounds.items()
                ]
            )
        pairs = zip(sounds, heard, strict=True)
        return [self._score(place, cases[place], sounds[place], each, front_end) for place, each in pairs]

    def _language_of(self, case: Case) -> str:
        assert self._recogniser
        return self._recogniser.code_of(self.settings.language or case.language) or self._assumed_language

    def _score(self, place: int, case: Case, whole: Sound, heard: Recognition | None, front_end: FrontEnd) -> Score:
        sound, tallies = _bounded(whole, case), dict[str, Tally]()
        if heard:
            tallies = self._errors(case, "" if heard.is_runaway else heard.text, front_end)
        is_recording = whole is case.recording
        if case.recording and not is_recording:
            found = distances(sound, case.recording)
            found["duration_error"] += (whole.seconds - sound.seconds) / case.recording.seconds
            tallies |= {name: (value, 1) for name, value in found.items()}
        voice = case.prompt or (None if is_recording or case.has_free_voice else case.recording)
        if self._speaker and voice:
            tallies["speaker_similarity"] = self._speaker.similarity(sound, voice), 1
        if self._mos:
            tallies["mos"] = self._mos.predict(sound), 1
        text, is_runaway = heard or (None, False)
        return Score(place, case.source, case.text, tallies, text, is_runaway, case.corpus, tag_or_label(case.language))

    def _errors(self, case: Case, heard: str, front_end: FrontEnd) -> dict[str, Tally]:
        """As written, unless there are fewer once both sides are normalised as the model's texts are."""
        written = error_tallies(case.text, heard, self.settings.spell_digits)
        said = [
            front_end.normalized(each, case.language or self.settings.language or "") for each in (case.text, heard)
        ]
        if self.settings.spell_digits or said == [case.text, heard] or not written:
            return written
        return min(
            written, error_tallies(said[0], said[1]) or written, key=lambda each: each["wer"][0] / each["wer"][1]
        )


def _bounded(sound: Sound, case: Case) -> Sound:
    if not case.recording:
        return sound
    seconds = _LONGEST_SHARE * case.recording.seconds + _SPARE_SECONDS
    return Sound(sound.samples[: round(seconds * sound.rate)], sound.rate)
