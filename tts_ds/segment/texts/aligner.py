"""A CTC model of letters: what it hears, and how much worse a given text fits than that."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tts_ds.audio.torchaudio_ops import forced_align
from tts_ds.segment.pauses import RATE, Samples
from tts_ds.text.comparison.words import plain
from tts_ds.text.spoken import Normalizer, Purpose, read
from tts_ds.utils.pretrained import Pretrained

_XLSR = {
    "ar": "arabic", "de": "german", "el": "greek", "es": "spanish", "fa": "persian", "fi": "finnish", "fr": "french",
    "hu": "hungarian", "it": "italian", "ja": "japanese", "nl": "dutch", "pl": "polish", "pt": "portuguese",
    "ru": "russian", "zh": "chinese-zh-cn",
}  # fmt: skip
# By language. All are Apache-2.0.
DEFAULT_ALIGNERS = {"en": "facebook/wav2vec2-base-960h"} | {
    tag: f"jonatasgrosman/wav2vec2-large-xlsr-53-{name}" for tag, name in _XLSR.items()
}
# About the length of a word.
_JUDGED_FRAMES = 20


class CtcAligner:
    def __init__(self, name: str, device: torch.device) -> None:
        wanted = f"a CTC model of letters at 16 kHz: its folder, or a name such as {DEFAULT_ALIGNERS['en']}"
        source = Pretrained(name, "--aligner", wanted, extra="segment", way_round="")
        self.name, self.model = name, source.model("AutoModelForCTC").float().to(device)
        self._features, tokenizer = source.part("AutoFeatureExtractor"), source.part("AutoTokenizer")
        if self._features.sampling_rate != RATE:
            raise source.refusal(f"hears {self._features.sampling_rate} Hz")
        vocabulary: dict[str, int] = tokenizer.get_vocab()
        self._blank: int = self.model.config.pad_token_id
        self.space = vocabulary.get(getattr(tokenizer, "word_delimiter_token", None) or "|")
        self._ids = {
            each.lower(): id_ for each, id_ in vocabulary.items() if len(each) == 1 and plain(f"a{each}a") != "a a"
        }
        self.letters = {id_: letter for letter, id_ in self._ids.items()}

    def spell(self, text: str, language: str | None) -> list[int]:
        """As it is said, or with no language as written. A symbol that the model lacks is a blank, and fits nothing."""
        ids = []
        said = read(Normalizer(), text, language, Purpose.SPEAKING).text if language else text
        for symbol in plain(said):
            if (known := self._known(symbol)) is not None:
                ids.append(known)
            elif symbol.isalnum():
                ids.append(self._blank)
        return ids

    def readable_share(self, text: str) -> float:
        letters = [symbol for symbol in plain(text) if symbol.isalpha()]
        return sum(self._known(letter) is not None for letter in letters) / max(1, len(letters))

    @torch.inference_mode()
    def emissions(self, samples: Samples) -> Tensor:
        """(frames, ids) log-probabilities, on the host."""
        samples = np.pad(samples, (0, max(0, RATE // 4 - len(samples))))
        inputs = self._features(samples, sampling_rate=RATE, return_tensors="pt").to(self.model.device)
        return self.model(**inputs).logits[0].float().log_softmax(1).cpu()

    def heard(self, emissions: Tensor) -> tuple[list[int], list[int]]:
        """The likeliest ids, spaces too, and the frame of each."""
        best = emissions.argmax(1).tolist()
        frames = [
            frame
            for frame, (before, id_) in enumerate(pairwise([self._blank, *best]))
            if id_ != before and (id_ in self.letters or id_ == self.space)
        ]
        return [best[frame] for frame in frames], frames

    def misfit(self, emissions: Tensor, ids: Sequence[int]) -> float:
        """In nats: what the best path through these ids loses against the best of all, in its worst stretch."""
        repeats = sum(one == other for one, other in pairwise(ids))
        if not ids or self._blank in ids or len(ids) + repeats > len(emissions):
            return float("inf")
        if self.space is not None:
            # Where words part is spelling, and not speech.
            emissions = emissions.clone()
            emissions[:, self._blank] = emissions[:, [self._blank, self.space]].amax(1)
        _, scores = forced_align(emissions[None].contiguous(), torch.tensor([ids]), blank=self._blank)
        lost = (emissions.amax(1) - scores[0]).numpy()
        return float(np.convolve(lost, np.ones(_JUDGED_FRAMES)).max())

    def _known(self, letter: str) -> int | None:
        return self._ids.get(letter, self._ids.get(unicodedata.normalize("NFKD", letter)[0]))
