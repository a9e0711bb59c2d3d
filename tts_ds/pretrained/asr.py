"""Speech recognition, with Whisper or with a CTC model such as wav2vec 2.0."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.text.comparison.words import error_tallies, likely_language
from tts_ds.utils.pretrained import Pretrained

# Whisper hears 30 s and drops the rest, so longer speech is cut at a pause between these two times.
_SHORTEST_PIECE, _LONGEST_PIECE = 15, 30
_PAUSE_SECONDS = 0.2
# A transcript may have twice the tokens of the expected text, and this many more. A longer one is the model looping.
_SPARE_TOKENS, _SPARE_TOKENS_PER_SECOND = 16, 6
_PROMPT_TOKENS = 8
# Whisper's codes for languages that espeak-ng and many corpora name differently.
_LANGUAGE_CODES = {"cmn": "zh", "nb": "no", "jv": "jw", "fil": "tl"}


class Utterance(NamedTuple):
    """A sound to transcribe, with the text that it should say and its language."""

    sound: Sound
    # The recogniser never sees the text. It only bounds the length of the transcript.
    text: str
    language: str


class Recognition(NamedTuple):
    """The words that a recogniser heard in one sound."""

    text: str
    # True if the recogniser looped, and was stopped.
    is_runaway: bool = False


class ASRModel:
    """A speech recogniser from a folder or from the Hugging Face hub."""

    def __init__(self, name: str, setting: str) -> None:
        """Load the model. `setting` is the flag or recipe key that named it, for error messages."""
        source = Pretrained(name, setting, "a Whisper or CTC model: its folder, or a name such as openai/whisper-small")
        self._is_whisper = source.part("AutoConfig").model_type == "whisper"
        self.model = source.model("AutoModelForSpeechSeq2Seq" if self._is_whisper else "AutoModelForCTC")
        self._features, self._tokenizer = source.part("AutoFeatureExtractor"), source.part("AutoTokenizer")
        self._rate: int = self._features.sampling_rate
        settings = self.model.generation_config if self._is_whisper else None
        tokens = getattr(settings, "lang_to_id", {}) if getattr(settings, "is_multilingual", False) else {}
        # The codes of the languages that it can be told to expect. Many models have none.
        self.languages = {token.strip("<|>") for token in tokens}

    def to(self, device: torch.device) -> None:
        """Move the model to a device. Whisper runs in fp16 on a GPU."""
        # A model that leaves a GPU stays in fp16, as it is only waiting to go back there.
        is_half = self._is_whisper and "cuda" in (device.type, self.model.device.type)
        self.model.to(device, torch.float16 if is_half else torch.float32)

    def code_of(self, language: str) -> str | None:
        """Return the model's code for a language such as en-US or English, or None if it does not know the language."""
        return code if (code := whisper_code(language)) in self.languages else None

    @torch.no_grad()
    def transcribe(self, utterances: Sequence[Utterance]) -> list[Recognition]:
        """Transcribe the utterances, in one batch for each language."""
        found: list[list[Recognition]] = [[] for _ in utterances]
        for language in dict.fromkeys(utterance.language for utterance in utterances):
            indexes, pieces = [], []
            for index, utterance in enumerate(utterances):
                if utterance.language == language:
                    for samples in cut_at_pauses(utterance.sound.at(self._rate), self._rate):
                        indexes.append(index)
                        pieces.append(Utterance(Sound(samples, self._rate), utterance.text, language))
            heard = self._by_whisper(pieces) if self._is_whisper else map(self._by_ctc, pieces)
            for index, recognition in zip(indexes, heard, strict=True):
                found[index].append(recognition)
        return [
            Recognition(" ".join(part.text.strip() for part in parts), any(part.is_runaway for part in parts))
            for parts in found
        ]

    def word_error_rates(self, utterances: Sequence[Utterance]) -> list[float]:
        """Transcribe the utterances, and return the word error rate of each against its text.

        A text without words gets NaN. Where the model does not know an utterance's language, it is guessed from the
        letters of all the texts.
        """
        guessed = likely_language(utterance.text for utterance in utterances) if self.languages else ""
        in_known_languages = [
            utterance._replace(language=self.code_of(utterance.language) or guessed) for utterance in utterances
        ]
        rates = []
        for utterance, heard in zip(utterances, self.transcribe(in_known_languages), strict=True):
            tallies = error_tallies(utterance.text, "" if heard.is_runaway else heard.text)
            errors, words = tallies.get("wer", (math.nan, 1))
            rates.append(errors / words)
        return rates

    def _by_whisper(self, pieces: Sequence[Utterance]) -> list[Recognition]:
        waveforms = [piece.sound.samples for piece in pieces]
        inputs = self._features(waveforms, sampling_rate=self._rate, return_tensors="pt")
        limits = list(map(self._most_tokens, pieces))
        task = {"language": self.code_of(pieces[0].language), "task": "transcribe"} if self.languages else {}
        rows = self.model.generate(
            inputs.input_features.to(self.model.device, self.model.dtype),
            do_sample=False,
            num_beams=1,
            max_new_tokens=max(limits) + 1,
            return_timestamps=False,
            force_unique_generate_call=True,
            **task,
        )
        # The tokens of text come before all others in Whisper's vocabulary.
        texts = [[token for token in row if token < self._tokenizer.eos_token_id] for row in rows.tolist()]
        return [
            Recognition(self._tokenizer.decode(tokens[:limit]), len(tokens) > limit)
            for tokens, limit in zip(texts, limits, strict=True)
        ]

    def _most_tokens(self, piece: Utterance) -> int:
        expected = len(self._tokenizer.encode(piece.text, add_special_tokens=False))
        spare = _SPARE_TOKENS + round(_SPARE_TOKENS_PER_SECOND * piece.sound.seconds)
        return min(2 * expected + spare, self.model.config.max_target_positions - _PROMPT_TOKENS)

    def _by_ctc(self, piece: Utterance) -> Recognition:
        """Transcribe a single piece. Pieces are not batched, because padding changes what a CTC model hears."""
        samples = np.pad(piece.sound.samples, (0, max(0, self._rate // 4 - len(piece.sound.samples))))
        inputs = self._features(samples, sampling_rate=self._rate, return_tensors="pt").to(self.model.device)
        return Recognition(self._tokenizer.decode(self.model(**inputs).logits[0].argmax(dim=-1).tolist()))


def whisper_code(language: str) -> str:
    """Return Whisper's code for a language's tag or English name, such as `en` for en-US or English."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = re.split("[-_]", language.strip().lower())[0]
    return (TO_LANGUAGE_CODE | _LANGUAGE_CODES).get(name, name)


def cut_at_pauses(samples: NDArray[np.float32], rate: int) -> Iterator[NDArray[np.float32]]:
    """Yield the samples in pieces that Whisper can hear whole, cut at the quietest moments."""
    pause = round(_PAUSE_SECONDS * rate)
    while len(samples) > _LONGEST_PIECE * rate:
        # The last piece keeps some speech too: Whisper makes words up for a scrap of silence.
        first, last = _SHORTEST_PIECE * rate, min(_LONGEST_PIECE * rate, len(samples) - 5 * rate)
        energy = np.cumsum(np.square(samples[first:last], dtype=np.float64))
        cut = first + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
