"""A CTC model of letters, which gives each letter's probability in each 20 ms of speech."""

import unicodedata
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tts_ds.segment.pauses import RATE, Samples
from tts_ds.text.comparison.words import plain, words_of
from tts_ds.text.spoken import Normalizer, Purpose, read
from tts_ds.utils.pretrained import Pretrained

_XLSR = {
    "ar": "arabic", "de": "german", "el": "greek", "es": "spanish", "fa": "persian", "fi": "finnish", "fr": "french",
    "hu": "hungarian", "it": "italian", "ja": "japanese", "nl": "dutch", "pl": "polish", "pt": "portuguese",
    "ru": "russian", "zh": "chinese-zh-cn",
}  # fmt: skip
# The model for each language. All are Apache-2.0.
DEFAULT_ALIGNERS = {"en": "facebook/wav2vec2-base-960h"} | {
    tag: f"jonatasgrosman/wav2vec2-large-xlsr-53-{name}" for tag, name in _XLSR.items()
}


class Alphabet:
    """The letters that a CTC model knows, with their ids."""

    def __init__(self, vocabulary: Mapping[str, int], blank: int, space: int | None) -> None:
        self.blank, self.space = blank, space
        self._ids = {
            symbol.lower(): id_
            for symbol, id_ in vocabulary.items()
            if len(symbol) == 1 and plain(f"a{symbol}a") != "a a"
        }
        self.letters = {id_: letter for letter, id_ in self._ids.items()}
        by_base: dict[str, list[int]] = {}
        for letter, id_ in self._ids.items():
            by_base.setdefault(unicodedata.normalize("NFKD", letter)[0], []).append(id_)
        # The groups of letters that differ only by an accent.
        self.accent_groups = [ids for ids in by_base.values() if len(ids) > 1]

    def spell(self, text: str, language: str | None) -> list[int]:
        """Return the ids of the text's letters: as it is said in the language, or with no language as it is written.

        A letter or digit that the model lacks becomes CTC's blank, so that the text fits no speech.
        """
        return [id_ for word in self.spell_words(text, language) for id_ in word]

    def spell_words(self, text: str, language: str | None) -> list[list[int]]:
        """Return what `spell` does, as a list for each word."""
        said = read(Normalizer(), text, language, Purpose.SPEAKING).text if language else text
        words = []
        for word in words_of(plain(said)):
            ids = []
            for symbol in word:
                if (known := self._id_of(symbol)) is not None:
                    ids.append(known)
                elif symbol.isalnum():
                    ids.append(self.blank)
            if ids:
                words.append(ids)
        return words

    def readable_share(self, text: str) -> float:
        """Return the share of the text's letters that the model knows."""
        letters = [symbol for symbol in plain(text) if symbol.isalpha()]
        return sum(self._id_of(letter) is not None for letter in letters) / max(1, len(letters))

    def heard(self, emissions: Tensor) -> tuple[list[int], list[int]]:
        """Return the ids of the likeliest letters and spaces in a CTC model's output, and the first frame of each."""
        best = emissions.argmax(1).tolist()
        frames = [
            frame
            for frame, (before, id_) in enumerate(pairwise([self.blank, *best]))
            if id_ != before and (id_ in self.letters or id_ == self.space)
        ]
        return [best[frame] for frame in frames], frames

    def heard_text(self, emissions: Tensor) -> str:
        """Return the likeliest words in a CTC model's log-probabilities."""
        return " ".join("".join(self.letters.get(id_, " ") for id_ in self.heard(emissions)[0]).split())

    def _id_of(self, letter: str) -> int | None:
        """Return the letter's id, or failing that the id of the letter without its accent."""
        return self._ids.get(letter, self._ids.get(unicodedata.normalize("NFKD", letter)[0]))


class CtcAligner(Alphabet):
    """A pretrained CTC model of letters, from a folder or the hub."""

    def __init__(self, name: str, device: torch.device) -> None:
        wanted = f"a CTC model of letters at 16 kHz: its folder, or a name such as {DEFAULT_ALIGNERS['en']}"
        pretrained = Pretrained(name, "--aligner", wanted, extra="segment", way_round="")
        self.name, self.model = name, pretrained.model("AutoModelForCTC").float().to(device)
        self._features, tokenizer = pretrained.part("AutoFeatureExtractor"), pretrained.part("AutoTokenizer")
        if self._features.sampling_rate != RATE:
            raise pretrained.refusal(f"hears {self._features.sampling_rate} Hz")
        vocabulary: dict[str, int] = tokenizer.get_vocab()
        space = vocabulary.get(getattr(tokenizer, "word_delimiter_token", None) or "|")
        super().__init__(vocabulary, self.model.config.pad_token_id, space)

    @torch.inference_mode()
    def emissions(self, samples: Samples) -> Tensor:
        """Return the log-probability of each id in each frame, as (frames, ids) on the host."""
        samples = np.pad(samples, (0, max(0, RATE // 4 - len(samples))))
        inputs = self._features(samples, sampling_rate=RATE, return_tensors="pt").to(self.model.device)
        return self.model(**inputs).logits[0].float().log_softmax(1).cpu()
