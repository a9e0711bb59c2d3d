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
from tts_ds.evaluation.cases import Case, Listed, check_has_words
from tts_ds.evaluation.metrics import Score
from tts_ds.evaluation.models import EvalModels
from tts_ds.evaluation.takes import ROLES
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.text.languages import tag_or_label
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.text.sentences import passages
from tts_ds.utils import rng

# A chunk is the clips that share a batch. This many are taken on a CPU, and on a GPU that also holds a training run.
_FEWEST_CHUNK_CLIPS = 4
# On a GPU of its own, `eval` takes a clip for each 2 GB: Whisper large-v3 keeps 0.25 GB for each 30 s that it hears.
_MOST_CHUNK_CLIPS, _GPU_BYTES_A_CLIP = 32, 2 << 30
# A short list is still cut into this many chunks, to keep several ranks busy.
_FEWEST_CHUNKS = 8
_CLIPS_TRIED = 40


class Skipped(NamedTuple):
    """A clip that could not be evaluated: a short name for the reason, and a description."""

    reason: str
    detail: str


@dataclass
class Scores:
    """The evaluation scores of some clips: of the model's speech, of copy synthesis, and of the real recordings."""

    speech: list[Score] = field(default_factory=list)
    # The scores of the recordings after a round trip through the model's mel and the vocoder, or through its codec.
    floor: list[Score] = field(default_factory=list)
    # The scores of the recordings as they are.
    recordings: list[Score] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, others: Sequence["Scores"]) -> None:
        """Append the scores of further clips."""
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


def local_chunks(clips: int, world: World, size: int = _FEWEST_CHUNK_CLIPS) -> Iterator[range]:
    """Yield the indexes of this rank's clips in each round. All ranks have as many rounds, so the last may be empty."""
    for first in range(0, clips, size * world.size):
        start = first + size * world.rank
        yield range(start, min(start + size, clips))


def some_cases(listed: Sequence[Listed]) -> list[Case]:
    """Read a few clips from all over the list, and return those that can be read."""
    cases = []
    for clip in listed[:: -(-len(listed) // _CLIPS_TRIED) or 1]:
        with suppress(AudioError):
            cases.append(clip.read())
    return cases


def with_sounds(
    scores: Sequence[Score], cases: Mapping[int, Case], made: Mapping[int, Sound], kept: int
) -> list[Score]:
    """Return the scores, with their sounds for those among the first `kept` clips of the list."""
    found = []
    for score in scores:
        if score.index < kept:
            case = cases[score.index]
            sounds = zip(ROLES, (case.prompt, case.recording, made[score.index]), strict=True)
            score = replace(score, sounds={role: sound for role, sound in sounds if sound})
        found.append(score)
    return found


class Scorer:
    """Makes a model speak the texts of listed clips, and scores its speech."""

    def __init__(
        self,
        synthesizer: Synthesizer,
        eval_models: EvalModels,
        listed: Sequence[Listed],
        seed: int,
        cache: ScoreCache | None = None,
    ) -> None:
        self._synthesizer = synthesizer
        self._front_end = synthesizer.tokenizer.front_end
        self._cache = cache
        self._eval_models = eval_models
        self._listed = listed
        self._seed = seed
        self._rate = synthesizer.sample_rate
        self._device = next(synthesizer.model.parameters()).device
        numbers = {name: number for number, name in enumerate(synthesizer.model.setup.speaker_names)}
        self._speakers = {name.partition("/")[2] or name: number for name, number in numbers.items()} | numbers
        self._coder = synthesizer.coder

    @torch.no_grad()
    def score(self, indexes: range, with_floor: bool = True, kept: int = 0) -> Scores:
        """Read, speak and score the clips at these indexes of the list, as one batch.

        `with_floor` also scores their recordings and the copy synthesis of those. The first `kept` clips of the list
        keep their sounds.
        """
        cases, prompts, skipped = {}, {}, []
        for index in indexes:
            try:
                case = self._with_recording(self._listed[index].read())
                check_has_words(case.text)
                self._tokens(case.text, case)
                cases[index], prompts[index] = self._with_prompt(case)
            except UnreadableTextError as error:
                skipped.append(Skipped("unreadable_text", f"{self._listed[index].name}: {error.detail}"))
            except AudioError as error:
                skipped.append(Skipped(error.reason, f"{self._listed[index].name}: {error.detail}"))
        spoken = self._spoken(cases, prompts)
        scores = Scores(skipped=skipped)
        scores.speech = with_sounds(self._eval_models.score(cases, spoken, self._front_end), cases, spoken, kept)
        if with_floor:
            recordings = {index: case.recording for index, case in cases.items() if case.recording}
            floor = {index: self._at_best(cases[index], index) for index in recordings}
            scores.floor = self._judged_once(cases, floor)
            scores.recordings = self._judged_once(cases, recordings)
        return scores

    def _judged_once(self, cases: Mapping[int, Case], sounds: Mapping[int, Sound]) -> list[Score]:
        """Score real recordings or their copy synthesis, which no checkpoint changes, through any cache."""
        if self._cache:
            return self._cache.score(cases, sounds)
        return self._eval_models.score(cases, sounds, self._front_end)

    def _with_prompt(self, case: Case) -> tuple[Case, Prompt | None]:
        """Return the evaluation clip with its voice prompt.

        A validation clip whose prompt is unusable is spoken without.
        """
        if not case.prompt_case:
            return case, self._prompt(case)
        try:
            check_has_words(case.prompt_case.text)
            case = replace(case, prompt=self._with_recording(case.prompt_case).recording)
            return case, self._prompt(case)
        except (AudioError, UnreadableTextError):
            return replace(case, prompt=None, prompt_case=None, has_free_voice=True), None

    def _with_recording(self, case: Case) -> Case:
        """Return an evaluation clip with its codes decoded, if it has no audio and the model predicts such codes."""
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

    def _at_best(self, case: Case, index: int) -> Sound:
        """Return the clip's recording after a round trip through the model's vocoder or codec: the best it could do."""
        assert case.recording
        model = self._synthesizer.model
        waveform = torch.from_numpy(case.recording.at(self._rate)).to(self._device)
        if case.coded or (model.makes_waveforms and model.setup.target.is_mel):
            return self._sound(waveform)
        seed = rng.key_of(self._seed, "vocoder", index)
        return self._sound(self._coder.decode(self._coder.encode(waveform), seed))

    def _spoken(self, cases: Mapping[int, Case], prompts: Mapping[int, Prompt | None]) -> dict[int, Sound]:
        """Speak each evaluation clip's text with noise of its own, so that the clips' scores are independent draws."""
        sounds = {
            index: self._in_passages(case, prompts[index], index)
            for index, case in cases.items()
            if len(passages(case.text)) > 1
        }
        requests = {
            index: self._request(case, prompts[index], index) for index, case in cases.items() if index not in sounds
        }
        if batch := list(requests.values()):
            speeches = self._synthesizer.model.speak_requests(batch, draws_of(batch, self._device), SpeakOptions())
            for (index, request), speech in zip(requests.items(), speeches, strict=True):
                sound = self._sound(self._coder.waveform_of(speech, request.vocoder_seed))
                sounds[index] = Sound(sound.samples / request.prompt.gain, sound.rate) if request.prompt else sound
        return {index: sounds[index] for index in cases}

    def _in_passages(self, case: Case, prompt: Prompt | None, index: int) -> Sound:
        """Speak a long text passage by passage, as `synth` would."""
        language, seed = self._language(case), rng.key_of(self._seed, index)
        options = SpeakOptions(speaker=self._speaker(case))
        (samples,) = self._synthesizer.waveforms([passages(case.text)], prompt, language, seed, options)
        return Sound(samples, self._rate)

    def _request(self, case: Case, prompt: Prompt | None, take: int) -> Request:
        language = language_id(tag_or_label(self._language(case)), self._synthesizer.model.setup.languages)
        return Request(self._tokens(case.text, case), prompt, language, self._speaker(case), self._seed, take)

    def _speaker(self, case: Case) -> int:
        """Return the model's number for the clip's speaker, or 0 for a speaker that it does not know.

        A name is known with or without its dataset's name before it.
        """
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
