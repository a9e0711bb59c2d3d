"""Speaking a corpus's texts and scoring them, in chunks that do not depend on the number of ranks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from tts_ds.audio.decode import AudioError, Recording
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audio.sound import Sound
from tts_ds.batch import Draws, language_id
from tts_ds.contract import Prompt, SpeakOptions
from tts_ds.data.format.features import frames_of
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.evaluation.metrics import Score
from tts_ds.evaluation.models import EvalModels
from tts_ds.evaluation.takes import ROLES
from tts_ds.features import CODES
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.languages import tag_or_label
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.text.sentences import passages
from tts_ds.utils import rng

# Clips that share a batch. Small, so that a few dozen validation clips keep many ranks busy.
_CHUNK_CLIPS = 4
_CLIPS_TRIED = 40


class Skipped(NamedTuple):
    reason: str
    detail: str


@dataclass
class Scores:
    speech: list[Score] = field(default_factory=list)
    # Of the recordings, through the model's mel and the vocoder, or through its codec.
    floor: list[Score] = field(default_factory=list)
    # Of the recordings as they are.
    recordings: list[Score] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, others: Sequence["Scores"]) -> None:
        for other in others:
            self.speech += other.speech
            self.floor += other.floor
            self.recordings += other.recordings
            self.skipped += other.skipped


def own_chunks(clips: int, world: World) -> Iterator[range]:
    """This rank's places in each round. All ranks have as many rounds, so the last chunk may be empty."""
    for first in range(0, clips, _CHUNK_CLIPS * world.size):
        start = first + _CHUNK_CLIPS * world.rank
        yield range(start, min(start + _CHUNK_CLIPS, clips))


def some_cases(listed: Sequence[Listed]) -> list[Case]:
    """The readable ones among a few from all over the list."""
    cases = []
    for clip in listed[:: -(-len(listed) // _CLIPS_TRIED) or 1]:
        with suppress(AudioError):
            cases.append(clip.read())
    return cases


class Scorer:
    def __init__(self, synthesizer: Synthesizer, eval_models: EvalModels, listed: Sequence[Listed], seed: int) -> None:
        self._synthesizer = synthesizer
        self._eval_models = eval_models
        self._listed = listed
        self._seed = seed
        self._rate = synthesizer.sample_rate
        self._device = next(synthesizer.model.parameters()).device
        numbers = {name: number for number, name in enumerate(synthesizer.speakers)}
        self._speakers = {name.partition("/")[2] or name: number for name, number in numbers.items()} | numbers
        self._mel = MelSpectrogram(synthesizer.model.setup.mel)

    @torch.no_grad()
    def score(self, places: range, with_floor: bool = True, kept: int = 0) -> Scores:
        """The scores of the first `kept` places keep their sounds."""
        cases, prompts, skipped = {}, {}, []
        for place in places:
            try:
                case = self._with_recording(self._listed[place].read())
                self._tokens(case.text, case)
                cases[place], prompts[place] = self._with_prompt(case)
            except UnreadableTextError as error:
                skipped.append(Skipped("unreadable_text", f"{self._listed[place].name}: {error.detail}"))
            except AudioError as error:
                skipped.append(Skipped(error.reason, f"{self._listed[place].name}: {error.detail}"))
        floor = {place: self._at_best(case, place) for place, case in cases.items() if case.recording and with_floor}
        real = {place: case.recording for place, case in cases.items() if case.recording and with_floor}
        spoken, front_end = self._spoken(cases, prompts), self._synthesizer.tokenizer.front_end
        speech, floors, reals = (self._eval_models.score(cases, sounds, front_end) for sounds in (spoken, floor, real))
        for number, score in enumerate(speech):
            sounds = cases[score.place].prompt, cases[score.place].recording, spoken[score.place]
            if score.place < kept:
                speech[number] = replace(
                    score, sounds={role: each for role, each in zip(ROLES, sounds, strict=True) if each}
                )
        return Scores(speech, floors, reals, skipped)

    def _with_prompt(self, case: Case) -> tuple[Case, Prompt | None]:
        """A validation clip whose partner makes no prompt is spoken without one."""
        if not case.prompt_case:
            return case, self._prompt(case)
        try:
            case = replace(case, prompt=self._with_recording(case.prompt_case).recording)
            return case, self._prompt(case)
        except (AudioError, UnreadableTextError):
            return replace(case, prompt=None, prompt_case=None, has_free_voice=True), None

    def _with_recording(self, case: Case) -> Case:
        model = self._synthesizer.model
        if not (case.coded and (kind := model.setup.features.get(CODES))):
            return case
        try:
            if case.stored and case.stored.digest not in ("", kind.digest):
                raise ValueError(f"its codes are of {case.stored}, and the model's of {kind}")
            codes = frames_of(case.coded, CODES, kind, case.stored)
        except ValueError as error:
            raise AudioError("malformed_clip", str(error)) from error
        return replace(case, recording=self._sound(model.waveform_of({CODES: codes})))

    def _at_best(self, case: Case, place: int) -> Sound:
        """What a perfect model of this kind would make of its recording."""
        assert case.recording
        model, (mel, waveform) = self._synthesizer.model, self._heard(case.recording)
        if not model.makes_waveforms:
            return self._vocoded(mel, place)
        return self._sound(waveform if case.coded else model.through_codec(waveform))

    def _spoken(self, cases: Mapping[int, Case], prompts: Mapping[int, Prompt | None]) -> dict[int, Sound]:
        """With the noise that `synth --texts` gives the text at each place."""
        sounds = {
            place: self._in_passages(case, prompts[place], place)
            for place, case in cases.items()
            if len(passages(case.text)) > 1
        }
        short = [place for place in cases if place not in sounds]
        # A batch has one voice.
        batches = defaultdict(list)
        for place in short:
            batches[place if cases[place].prompt else None, self._options(cases[place])].append(place)
        for (_, options), places in batches.items():
            texts = [self._tokens(cases[place].text, cases[place]) for place in places]
            draws = Draws(places, rng.key_of(self._seed, "speak"), self._device)
            prompt = prompts[places[0]]
            speeches = self._synthesizer.model.speak(texts, prompt, draws, options)
            for place, speech in zip(places, speeches, strict=True):
                sound = self._sound(speech.waveform) if speech.mel is None else self._vocoded(speech.mel, place)
                sounds[place] = Sound(sound.samples / prompt.gain, sound.rate) if prompt else sound
        return {place: sounds[place] for place in cases}

    def _in_passages(self, case: Case, prompt: Prompt | None, place: int) -> Sound:
        language, seed = self._language(case), rng.key_of(self._seed, place)
        (samples,) = self._synthesizer.waveforms([passages(case.text)], prompt, language, seed, self._options(case))
        return Sound(samples, self._rate)

    def _options(self, case: Case) -> SpeakOptions:
        language = language_id(tag_or_label(self._language(case)), self._synthesizer.model.setup.languages)
        return SpeakOptions(speaker=self._speaker(case), language=language)

    def _speaker(self, case: Case) -> int:
        """Its own, if the model knows that name with or without a source's before it. Otherwise the default."""
        return self._speakers.get(case.speaker, self._speakers.get(case.speaker.partition("/")[2], 0))

    def _prompt(self, case: Case) -> Prompt | None:
        if case.prompt is None:
            return None
        self._synthesizer.check_takes_prompts()
        recording = Recording(*case.prompt, channels=1, extension="", codec="")
        return self._synthesizer.prompt_of(recording, case.prompt_text, self._language(case.prompt_case or case))

    def _tokens(self, text: str, case: Case) -> tuple[int, ...]:
        return self._synthesizer.tokenizer.encode(text, self._language(case))

    def _language(self, case: Case) -> str:
        return case.language or self._eval_models.settings.language or ""

    def _heard(self, sound: Sound) -> tuple[torch.Tensor, torch.Tensor]:
        """Its mel and its waveform, as the model takes them."""
        waveform = torch.from_numpy(sound.at(self._rate)).to(self._device)
        return self._mel(waveform[None], torch.tensor([len(waveform)]))[0], waveform

    def _vocoded(self, mel: torch.Tensor, place: int) -> Sound:
        return self._sound(self._synthesizer.vocoder(mel, rng.key_of(self._seed, "vocoder", place)))

    def _sound(self, waveform: torch.Tensor | None) -> Sound:
        assert waveform is not None
        if not waveform.isfinite().all():
            raise ExplainedError("The model's output is not finite. Use an earlier checkpoint.")
        return Sound(waveform.float().cpu().numpy(), self._rate)
