"""The models that judge speech in an evaluation: a recogniser, a speaker model and a MOS predictor."""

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
from tts_ds.pretrained.speaker import RESEMBLYZER, load_speaker_model
from tts_ds.text.comparison.words import error_tallies, likely_language
from tts_ds.text.front_end import FrontEnd
from tts_ds.text.languages import tag_or_label
from tts_ds.utils.console import log
from tts_ds.utils.pretrained import Pretrained, cache_first

T = TypeVar("T")

# Speech is judged up to this many times its recording's length, and some seconds more. Its duration counts in full.
_LONGEST_SHARE, _SPARE_SECONDS = 3, 5
_AS_WRITTEN = FrontEnd()


@dataclass(frozen=True)
class EvalModelSettings:
    """The names of the recogniser, speaker model and MOS predictor, each optional, and how transcripts are compared."""

    asr: str | None
    speaker_model: str | None
    spell_digits: bool
    language: str | None
    mos_model: str | None = None


def named(model: str | None) -> str | None:
    """Return a model's name, or None if the user wrote `none`."""
    return None if model is None or model.lower() == "none" else model


def score_of(index: int, case: Case, tallies: dict[str, Tally], heard: str | None, is_runaway: bool) -> Score:
    """Return a sound's evaluation metrics together with the labels of its clip."""
    return Score(index, case.source, case.text, tallies, heard, is_runaway, case.corpus, tag_or_label(case.language))


class EvalModels:
    """The loaded recogniser, speaker model and MOS predictor of an evaluation. Any of them may be absent."""

    def __init__(self, settings: EvalModelSettings, in_recipe: bool = False, optional: Collection[str] = ()) -> None:
        """Load the models that the settings name.

        A model whose field is in `optional` was not asked for by the user, and is left out if it cannot be loaded.
        With `in_recipe`, error messages name recipe keys in place of flags.
        """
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
        """Load the same models on every rank. The first rank goes ahead, so that the others find the download done."""
        first = world.run_on_all(lambda: cls(settings, in_recipe, optional) if world.is_main else None)
        found = world.run_on_rank0(lambda: first.settings if first else settings)
        return world.run_on_all(lambda: first or cls(found, in_recipe))

    def to(self, device: torch.device) -> None:
        """Move all the models to a device."""
        for model in (self._recogniser, self._speaker, self._mos):
            if model:
                model.to(device)

    def identity(self) -> str:
        """Return a text that changes whenever the settings change, or the files of a model that they name.

        The weights of Resemblyzer and Distill-MOS come with their packages, whose versions stand for them.
        """
        names = self.settings.asr, self.settings.speaker_model
        revisions = [_revision_of(name) for name in names if name and name.lower() != RESEMBLYZER]
        return repr([self.settings, self._assumed_language, revisions])

    def assume_language_of(self, cases: Sequence[Case]) -> str | None:
        """Choose a language for the clips that name none, from a few of them. Return a note for the user, if any."""
        self._assumed_language = ""
        if not (self._recogniser and self._recogniser.languages) or all(map(self._language_of, cases)):
            return None
        self._assumed_language = likely_language(case.text for case in cases)
        outcome = self._assumed_language or "left to the recogniser, which often guesses wrong on short or poor speech"
        return f"The clips name no known language, so it is {outcome}. Set {self._language_setting} to choose it."

    def score(
        self, cases: Mapping[int, Case], sounds: Mapping[int, Sound], front_end: FrontEnd = _AS_WRITTEN
    ) -> list[Score]:
        """Score each sound against the text and recording that have the same index. The recogniser takes one batch."""
        heard: Sequence[Recognition | None] = [None] * len(sounds)
        if self._recogniser:
            utterances = [
                Utterance(_bounded(sound, cases[index]), cases[index].text, self._language_of(cases[index]))
                for index, sound in sounds.items()
            ]
            heard = self._recogniser.transcribe(utterances)
        return [
            self._score(index, cases[index], sounds[index], recognition, front_end)
            for index, recognition in zip(sounds, heard, strict=True)
        ]

    def _language_of(self, case: Case) -> str:
        assert self._recogniser
        return self._recogniser.code_of(self.settings.language or case.language) or self._assumed_language

    def _score(self, index: int, case: Case, whole: Sound, heard: Recognition | None, front_end: FrontEnd) -> Score:
        sound, tallies = _bounded(whole, case), dict[str, Tally]()
        if heard:
            tallies = self._errors(case, "" if heard.is_runaway else heard.text, front_end)
        # A recording is not compared with itself.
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
        return score_of(index, case, tallies, text, is_runaway)

    def _errors(self, case: Case, heard: str, front_end: FrontEnd) -> dict[str, Tally]:
        """Count a transcript's errors as written or after the model's normaliser, whichever gives the lower rate."""
        written = error_tallies(case.text, heard, self.settings.spell_digits)
        language = case.language or self.settings.language or ""
        said = [front_end.normalized(text, language) for text in (case.text, heard)]
        if self.settings.spell_digits or said == [case.text, heard] or not written:
            return written
        normalised = error_tallies(said[0], said[1]) or written
        return min(written, normalised, key=lambda tallies: tallies["wer"][0] / tallies["wer"][1])


def _bounded(sound: Sound, case: Case) -> Sound:
    """Cut off speech that goes on far longer than its recording."""
    if not case.recording:
        return sound
    seconds = _LONGEST_SHARE * case.recording.seconds + _SPARE_SECONDS
    return Sound(sound.samples[: round(seconds * sound.rate)], sound.rate)


def _revision_of(name: str) -> dict[str, tuple[int, int, int]]:
    """Return the size and times of each of a loaded model's files, in its folder or in the hub's cache."""
    with cache_first():
        config_file = Pretrained(name, "The judging model", "its folder").file("config.json")
    assert config_file
    found = {str(path): path.stat() for path in sorted(config_file.parent.iterdir()) if path.is_file()}
    return {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()}
