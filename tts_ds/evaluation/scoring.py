"""Speaking a corpus's texts and scoring them, in chunks that do not depend on the number of ranks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from tts_ds.audio.decode import AudioError, Recording
from tts_ds.audio.sound import Sound
from tts_ds.batch import language_id
from tts_ds.contract import Prompt, Request, SpeakOptions, draws_of
from tts_ds.data.format.features import frames_of
from tts_ds.distributed.world import World
from tts_ds.errors import ExplainedError
from tts_ds.evaluation.cache import ScoreCache
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.evaluation.metrics import Score
from tts_ds.evaluation.models import EvalModels
from tts_ds.evaluation.takes import ROLES
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.languages import tag_or_label
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.text.sentences import passages
from tts_ds.utils import rng

# A chunk is the clips that share a batch. A CPU gains little from more than this, and nor can a GPU that is training.
_FEWEST_CHUNK_CLIPS = 4
# On a GPU of its own, `eval` takes a clip for each 2 GB: Whisper large-v3 keeps 0.25 GB for each 30 s that it hears.
_MOST_CHUNK_CLIPS, _GPU_BYTES_A_CLIP = 32, 2 << 30
# A short list is still cut into this many chunks, to keep several ranks busy.
_FEWEST_CHUNKS = 8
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


def chunk_size(clips: int, device: torch.device) -> int:
    """Return how many clips should share a batch on a device that has no other work. The ranks play no part in it."""
    if device.type != "cuda":
        return _FEWEST_CHUNK_CLIPS
    fitting = torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_A_CLIP
    return max(_FEWEST_CHUNK_CLIPS, min(fitting, _MOST_CHUNK_CLIPS, clips // _FEWEST_CHUNKS))


def own_chunks(clips: int, world: World, size: int = _FEWEST_CHUNK_CLIPS) -> Iterator[range]:
    """Yield the indexes of this rank's clips in each round. All ranks have as many rounds, so the last may be empty."""
    for first in range(0, clips, size * world.size):
        start = first + size * world.rank
        yield range(start, min(start + size, clips))


def some_cases(listed: Sequence[Listed]) -> list[Case]:
    """The readable ones among a few from all over the list."""
    cases = []
    for clip in listed[:: -(-len(listed) // _CLIPS_TRIED) or 1]:
        with suppress(AudioError):
            cases.append(clip.read())
    return cases


class Scorer:
    def __init__(
        self,
        synthesizer: Synthesizer,
        eval_models: EvalModels,
        listed: Sequence[Listed],
        seed: int,
        cache: ScoreCache | None = None,
    ) -> None:
        self._cache = cache
        self._synthesizer = synthesizer
        self._eval_models = eval_models
        self._listed = listed
        self._seed = seed
        self._rate = synthesizer.sample_rate
        self._device = next(synthesizer.model.parameters()).device
        numbers = {name: number for number, name in enumerate(synthesizer.speakers)}
        self._speakers = {name.partition("/")[2] or name: number for name, number in numbers.items()} | numbers
        self._coder = synthesizer.coder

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
        speech = self._eval_models.score(cases, spoken, front_end)
        if self._cache:
            floors, reals = (self._cache.score(cases, sounds) for sounds in (floor, real))
        else:
            floors, reals = (self._eval_models.score(cases, sounds, front_end) for sounds in (floor, real))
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
        """Return the case with its stored codes decoded, if it has no audio and the model predicts such codes."""
        target = self._synthesizer.model.setup.target
        if not (case.coded and target.features):
            return case
        stored = case.stored.get(target.stored_name)
        try:
            if stored and stored.digest not in ("", target.features.digest):
                raise ValueError(f"its codes are of {stored}, and the model's of {target.features}")
            codes = frames_of(case.coded, target.stored_name, target.features, stored)
        except ValueError as error:
            raise AudioError("malformed_clip", str(error)) from error
        return replace(case, recording=self._sound(self._coder.decode_stored(codes)))

    def _at_best(self, case: Case, place: int) -> Sound:
        """What a perfect model of this kind would make of its recording."""
        assert case.recording
        model = self._synthesizer.model
        waveform = torch.from_numpy(case.recording.at(self._rate)).to(self._device)
        if case.coded or (model.makes_waveforms and model.setup.target.is_mel):
            return self._sound(waveform)
        seed = rng.key_of(self._seed, "vocoder", place)
        return self._sound(self._coder.decode(self._coder.encode(waveform), seed))

    def _spoken(self, cases: Mapping[int, Case], prompts: Mapping[int, Prompt | None]) -> dict[int, Sound]:
        """Speak each case with noise of its own, so that the clips' scores are independent draws."""
        sounds = {
            place: self._in_passages(case, prompts[place], place)
            for place, case in cases.items()
            if len(passages(case.text)) > 1
        }
        requests = {
            place: self._request(case, prompts[place], place) for place, case in cases.items() if place not in sounds
        }
        if batch := list(requests.values()):
            speeches = self._synthesizer.model.speak_requests(batch, draws_of(batch, self._device), SpeakOptions())
            for (place, request), speech in zip(requests.items(), speeches, strict=True):
                sound = self._sound(self._coder.waveform_of(speech, request.vocoder_seed))
                sounds[place] = Sound(sound.samples / request.prompt.gain, sound.rate) if request.prompt else sound
        return {place: sounds[place] for place in cases}

    def _in_passages(self, case: Case, prompt: Prompt | None, place: int) -> Sound:
        language, seed = self._language(case), rng.key_of(self._seed, place)
        options = SpeakOptions(speaker=self._speaker(case))
        (samples,) = self._synthesizer.waveforms([passages(case.text)], prompt, language, seed, options)
        return Sound(samples, self._rate)

    def _request(self, case: Case, prompt: Prompt | None, take: int) -> Request:
        language = language_id(tag_or_label(self._language(case)), self._synthesizer.model.setup.languages)
        return Request(self._tokens(case.text, case), prompt, language, self._speaker(case), self._seed, take)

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

    def _sound(self, waveform: torch.Tensor) -> Sound:
        if not waveform.isfinite().all():
            raise ExplainedError("The model's output is not finite. Use an earlier checkpoint.")
        return Sound(waveform.float().cpu().numpy(), self._rate)
