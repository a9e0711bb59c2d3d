"""Speech to text, with Whisper or with a CTC model such as wav2vec 2.0."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tts_ds.audio.sound import Sound
from tts_ds.utils.pretrained import Pretrained

# Whisper hears 30 s and drops the rest, so longer speech is cut at a pause between these two times.
_SHORTEST_PIECE, _LONGEST_PIECE = 15, 30
_PAUSE_SECONDS = 0.2
# A transcript may have this many tokens beyond twice its text's. One that goes on is a loop, and not speech.
_SPARE_TOKENS, _SPARE_TOKENS_PER_SECOND = 16, 6
_PROMPT_TOKENS = 8
# espeak-ng's names, and others that corpora use, where Whisper has its own.
_LANGUAGE_CODES = {"cmn": "zh", "nb": "no", "jv": "jw", "fil": "tl"}


class Utterance(NamedTuple):
    sound: Sound
    # What it should say. This only bounds the length of the transcript.
    text: str
    language: str


class Transcript(NamedTuple):
    text: str
    is_runaway: bool = False


class ASRModel:
    def __init__(self, name: str, setting: str) -> None:
        source = Pretrained(name, setting, "a Whisper or CTC model: its folder, or a name such as openai/whisper-small")
        self._is_whisper = source.part("AutoConfig").model_type == "whisper"
        self.model = source.model("AutoModelForSpeechSeq2Seq" if self._is_whisper else "AutoModelForCTC")
        self._features, self._tokenizer = source.part("AutoFeatureExtractor"), source.part("AutoTokenizer")
        self._rate: int = self._features.sampling_rate
        settings = self.model.generation_config if self._is_whisper else None
        tokens = getattr(settings, "lang_to_id", {}) if getattr(settings, "is_multilingual", False) else {}
        # Empty for a model that cannot be told the language.
        self.languages = {token.strip("<|>") for token in tokens}

    def to(self, device: torch.device) -> None:
        # Leaving a GPU keeps the half precision, which the model comes back in anyway.
        is_half = self._is_whisper and "cuda" in (device.type, self.model.device.type)
        self.model.to(device, torch.float16 if is_half else torch.float32)

    def code_of(self, language: str) -> str | None:
        """The model's own name for en-US, English or en, if it has one."""
        return code if (code := whisper_code(language)) in self.languages else None

    @torch.no_grad()
    def transcribe(self, utterances: Sequence[Utterance]) -> list[Transcript]:
        found: list[list[Transcript]] = [[] for _ in utterances]
        for language in dict.fromkeys(each.language for each in utterances):
            pieces = [
                (place, Utterance(Sound(piece, self._rate), each.text, language))
                for place, each in enumerate(utterances)
                if each.language == language
                for piece in cut_at_pauses(each.sound.at(self._rate), self._rate)
            ]
            batch = [piece for _, piece in pieces]
            heard = self._by_whisper(batch) if self._is_whisper else map(self._by_ctc, batch)
            for (place, _), transcript in zip(pieces, heard, strict=True):
                found[place].append(transcript)
        return [
            Transcript(" ".join(part.text.strip() for part in parts), any(part.is_runaway for part in parts))
            for parts in found
        ]

    def _by_whisper(self, pieces: Sequence[Utterance]) -> list[Transcript]:
        inputs = self._features([each.sound.samples for each in pieces], sampling_rate=self._rate, return_tensors="pt")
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
            Transcript(self._tokenizer.decode(tokens[:limit]), len(tokens) > limit)
            for tokens, limit in zip(texts, limits, strict=True)
        ]

    def _most_tokens(self, piece: Utterance) -> int:
        expected = len(self._tokenizer.encode(piece.text, add_special_tokens=False))
        spare = _SPARE_TOKENS + round(_SPARE_TOKENS_PER_SECOND * piece.sound.seconds)
        return min(2 * expected + spare, self.model.config.max_target_positions - _PROMPT_TOKENS)

    def _by_ctc(self, piece: Utterance) -> Transcript:
        """One at a time, because padding changes what these models hear."""
        samples = np.pad(piece.sound.samples, (0, max(0, self._rate // 4 - len(piece.sound.samples))))
        inputs = self._features(samples, sampling_rate=self._rate, return_tensors="pt").to(self.model.device)
        return Transcript(self._tokenizer.decode(self.model(**inputs).logits[0].argmax(dim=-1).tolist()))


def whisper_code(language: str) -> str:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = re.split("[-_]", language.strip().lower())[0]
    return (TO_LANGUAGE_CODE | _LANGUAGE_CODES).get(name, name)


def cut_at_pauses(samples: NDArray[np.float32], rate: int) -> Iterator[NDArray[np.float32]]:
    pause = round(_PAUSE_SECONDS * rate)
    while len(samples) > _LONGEST_PIECE * rate:
        # The last piece keeps some speech too: Whisper makes words up for a scrap of silence.
        first, last = _SHORTEST_PIECE * rate, min(_LONGEST_PIECE * rate, len(samples) - 5 * rate)
        energy = np.cumsum(np.square(samples[first:last], dtype=np.float64))
        cut = first + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
