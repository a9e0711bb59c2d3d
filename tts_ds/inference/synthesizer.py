"""Texts to waveforms, with a trained model of any family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.decode import AudioError, Recording, read_recording, resample
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.audio.samples import rms
from tts_ds.audio.vocoders import Vocoder, load_vocoder
from tts_ds.batch import Draws, language_id
from tts_ds.contract import Family, Prompt, SpeakOptions, Speech, Synthesizes
from tts_ds.errors import ExplainedError, UserError, suggest
from tts_ds.inference.legibility import check_legible
from tts_ds.inference.loading import open_model
from tts_ds.inference.outputs import check_replaceable, write_speech
from tts_ds.inference.prompts import MAX_PROMPT_SECONDS, checked_prompt
from tts_ds.inference.texts import check_text
from tts_ds.models import family_class
from tts_ds.text.espeak import has_voice
from tts_ds.text.languages import checked_tag, language_tag
from tts_ds.text.sentences import passages
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils import rng
from tts_ds.utils.console import log
from tts_ds.utils.files import user_path

# f5-tts turns a quieter prompt up to this, and its speech down again.
_F5_PROMPT_RMS = 0.1
_MAX_PROMPT_CHARACTERS = 1000
_OPTION_RANGES = {
    "speed": (0.25, 4),
    "steps": (1, 1000),
    "guidance": (0, 100),
    "temperature": (0, 4),
    "top_p": (0, 1),
    "repetition_penalty": (1, 100),
}
_TOKENS_PER_BATCH = 1000
_SYMBOLS_OF_A_TEXT = 60
_FADE_SECONDS = 0.005

_Tokens = tuple[int, ...]


@dataclass(frozen=True)
class _Text:
    """The tokens of its passages."""

    opening: _Tokens
    rest: list[_Tokens]
    opening_as_prompt: _Tokens


class Synthesizer:
    """Speaks with a trained model. Get one from `load`."""

    def __init__(
        self, model: Any, tokenizer: Tokenizer, vocoder: Vocoder | None = None, is_barely_trained: bool = False
    ) -> None:
        """`model` is a `TrainableModel` that `Synthesizes`."""
        self.model: Family = model.eval()
        self.tokenizer, self._is_barely_trained = tokenizer.for_speaking(), is_barely_trained
        # The tags that `speak` takes.
        self.languages = tokenizer.front_end.languages or model.setup.languages
        self.sample_rate = model.setup.mel.sample_rate
        # The voices that `speak` takes by name. Empty for a model that takes its voice from a prompt.
        self.speakers = model.setup.speaker_names
        self._device = next(model.parameters()).device
        self.vocoder = vocoder or GriffinLim(model.setup.mel)

    @classmethod
    def load(
        cls, source: str | Path, device: str | torch.device | None = None, vocoder: str | Path | None = None
    ) -> Self:
        """From a bundle, its name on the hub, a run or a checkpoint. On a GPU if there is one.

        `vocoder` takes the place of the recipe's `vocoder.name`.
        """
        trained = open_model(source)
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        trained.warn_unless_it_speaks()
        if not issubclass(model_class := family_class(trained.recipe.model["family"]), Synthesizes):
            raise UserError(
                f"{source} is of {model_class.__name__}, which does not speak. Give a text-to-speech model."
            )
        if model_class.makes_waveforms:
            if vocoder:
                raise UserError("This model makes its own waveforms. Leave out the vocoder.")
            return cls(trained.model(device), trained.tokenizer, None, trained.is_barely_trained)
        name = vocoder or trained.recipe.vocoder.name
        loaded = load_vocoder(name, trained.setup.mel, device, may_run_code=bool(vocoder))
        return cls(trained.model(device), trained.tokenizer, loaded, trained.is_barely_trained)

    def prompt(self, audio: str | Path, text: str | None = None, language: str = "") -> Prompt:
        """A voice to continue, from an audio file and the words said in it. Some families do without the words."""
        self.check_takes_prompts()
        if not self.model.reads_prompts_text:
            text = ""
        elif text is None:
            raise UserError("This model needs the words that are said in its prompt. Give them with --prompt-text.")
        else:
            check_text(text, "The prompt's text", _MAX_PROMPT_CHARACTERS)
        language = self._checked_language(language)
        if text:
            check_legible(self.tokenizer, [("The prompt's text", [text])], language, self._is_barely_trained)
        try:
            return self.prompt_of(read_recording(user_path(audio), MAX_PROMPT_SECONDS), text, language)
        except AudioError as error:
            error.name = f"The prompt {audio}"
            raise

    def prompt_of(self, recording: Recording, text: str, language: str) -> Prompt:
        """Raises an AudioError if it cannot be one."""
        text = text if self.model.reads_prompts_text else ""
        spoken = checked_prompt(recording, text)
        gain = max(1.0, _F5_PROMPT_RMS / rms(spoken.samples)) if self.tokenizer.is_from_f5 else 1.0
        samples = resample(spoken.samples * np.float32(gain), spoken.sample_rate, self.sample_rate)
        return replace(self._prompt(samples, self.tokenizer.encode_prompt(text, language)), gain=gain)

    def check_takes_prompts(self) -> None:
        if not self.model.takes_prompts():
            raise UserError("This model speaks only in the voices it was trained on. Leave out the prompt.")

    def speak(
        self,
        texts: Sequence[str],
        prompt: Prompt | None = None,
        *,
        language: str = "",
        seed: int = 0,
        speed: float = 1.0,
        steps: int | None = None,
        guidance: float | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        speaker: str | None = None,
        names: Sequence[str] | None = None,
    ) -> Iterator[NDArray[np.float32]]:
        """The samples of each text at `sample_rate`, in order, as they are made. A long one is split at sentences.

        Everything is checked before the first is made. A text's noise follows from `seed` and its place in `texts`.
        `names` are what an error calls the texts.
        """
        if isinstance(texts, str):
            raise UserError("texts is one string. Give a list of texts, such as [text].")
        if not isinstance(prompt, Prompt | None):
            raise UserError(f"The prompt is {prompt!r}. Make one with synthesizer.prompt(audio, text).")
        if prompt:
            self.check_takes_prompts()
        language = self._checked_language(language)
        voice = self._number(speaker), language_id(language, self.model.setup.languages)
        options = SpeakOptions(speed, steps, guidance, temperature, top_p, repetition_penalty, *voice)
        _check_options(options)
        names = names or [f"Text {number + 1}" if len(texts) > 1 else "The text" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            check_text(text, name)
        split = [passages(text) for text in texts]
        check_legible(self.tokenizer, zip(names, split, strict=True), language, self._is_barely_trained)
        return self.waveforms(split, prompt, language, seed, options)

    def waveforms(
        self, split: Sequence[list[str]], prompt: Prompt | None, language: str, seed: int, options: SpeakOptions
    ) -> Iterator[NDArray[np.float32]]:
        """As `speak`, for the passages of each text, and with nothing refused."""
        return self._waveforms([self._encoded(own, language) for own in split], prompt, seed, options)

    def save(self, text: str, path: str | Path, prompt: Prompt | None = None, **options: Any) -> None:
        """Write one text as a 16-bit WAV file. The options are those of `speak`."""
        if Path(path).suffix.lower() != ".wav":
            raise UserError(f"{path} would be a WAV file. Give a name that ends in .wav.")
        check_replaceable(user_path(path))
        write_speech(user_path(path), next(self.speak([text], prompt, **options)), self.sample_rate)

    def objection_to(self, language: str) -> str | None:
        """Why it cannot speak in this language, if it cannot."""
        front_end = self.tokenizer.front_end
        return replace(front_end, languages=self.languages or front_end.languages).objection_to(language)

    def _checked_language(self, language: str) -> str:
        """A model of phonemes also takes those voices of espeak-ng that are no tags, such as en-us-nyc."""
        is_voice = self.tokenizer.voice and language_tag(language) is None and has_voice(language)
        tag = language if is_voice else checked_tag(language, "The language")
        if objection := self.objection_to(tag):
            raise UserError(objection)
        return tag

    def _number(self, speaker: str | None) -> int:
        if speaker is None:
            return 0
        if speaker not in self.speakers:
            named = [name for name in self.speakers if name]
            advice = suggest(str(speaker), named) if named else "It has no named speakers, so leave that out."
            raise UserError(f"The speaker is {speaker!r}, whom this model does not know. {advice}")
        return self.speakers.index(speaker)

    def _encoded(self, split: list[str], language: str) -> _Text:
        opening, *rest = (self.tokenizer.encode(passage, language) for passage in split)
        return _Text(opening, rest, self.tokenizer.encode_prompt(split[0], language) if rest else ())

    def _waveforms(
        self, texts: Sequence[_Text], prompt: Prompt | None, seed: int, options: SpeakOptions
    ) -> Iterator[NDArray[np.float32]]:
        openings = self._speeches([text.opening for text in texts], range(len(texts)), prompt, seed, options)
        for place, (opening, text) in enumerate(zip(openings, texts, strict=True)):
            parts = [self._samples(opening, rng.key_of(seed, "vocoder", place))]
            if text.rest:
                voice, pace = prompt, options
                if self.model.takes_prompts() and not prompt:
                    # Left to chance, each passage would get another voice.
                    voice = self._prompt(parts[0], text.opening_as_prompt, opening.mel)
                    pace = replace(options, speed=1.0) if self.model.keeps_prompts_pace else options
                keys = [rng.key_of(place, "passage", number) for number in range(len(text.rest))]
                speeches = zip(self._speeches(text.rest, keys, voice, seed, pace), keys, strict=True)
                parts += [self._samples(speech, rng.key_of(seed, "vocoder", key)) for speech, key in speeches]
            yield _joined(parts, round(_FADE_SECONDS * self.sample_rate)) / np.float32(prompt.gain if prompt else 1)

    def _speeches(
        self, texts: Sequence[_Tokens], keys: Sequence[int], prompt: Prompt | None, seed: int, options: SpeakOptions
    ) -> Iterator[Speech]:
        prompt_tokens = len(prompt.tokens) if prompt else 0
        for places in _batches([prompt_tokens + len(text) for text in texts]):
            draws = Draws([keys[place] for place in places], rng.key_of(seed, "speak"), self._device)
            with torch.no_grad():
                speeches = self.model.speak([texts[place] for place in places], prompt, draws, options)
            for place, speech in zip(places, speeches, strict=True):
                if speech.is_cut_short:
                    log.warning(
                        f"The model reached its limit of length before it finished "
                        f"{self.tokenizer.decode(texts[place])[:_SYMBOLS_OF_A_TEXT]!r}, and that speech is cut short. "
                        "Try another seed, a higher repetition penalty or a shorter sentence."
                    )
                yield speech

    def _prompt(self, samples: NDArray[np.float32], tokens: _Tokens, mel: Tensor | None = None) -> Prompt:
        waveform = torch.from_numpy(samples).to(self._device)
        if mel is None:
            mel = MelSpectrogram(self.model.setup.mel)(waveform[None], torch.tensor([len(waveform)]))[0]
        return Prompt(mel, waveform, tokens)

    def _samples(self, speech: Speech, seed: int) -> NDArray[np.float32]:
        waveform = speech.waveform if speech.mel is None else self.vocoder(speech.mel, seed)
        assert waveform is not None
        if not waveform.isfinite().all():
            raise ExplainedError("The model's output is not finite. Lower the guidance, or use an earlier checkpoint.")
        return waveform.float().cpu().numpy()


def _check_options(options: SpeakOptions) -> None:
    for name, (low, high) in _OPTION_RANGES.items():
        value = getattr(options, name)
        if value is not None and not low <= value <= high:
            raise UserError(f"The {name.replace('_', ' ')} is {value}. Set it to a value from {low} to {high}.")


def _joined(parts: list[NDArray[np.float32]], fade: int) -> NDArray[np.float32]:
    """Both sides of each seam fade to nothing, so that it does not click."""
    whole = np.concatenate(parts)
    for seam in np.cumsum([len(part) for part in parts[:-1]]):
        near = np.arange(max(0, seam - fade), min(len(whole), seam + fade))
        whole[near] *= np.abs(near - seam) / fade
    return whole


def _batches(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Runs of neighbouring places whose sizes fit in one batch."""
    batch: list[int] = []
    total = 0
    for place, size in enumerate(sizes):
        if batch and total + size > _TOKENS_PER_BATCH:
            yield batch
            batch, total = [], 0
        batch.append(place)
        total += size
    if batch:
        yield batch
