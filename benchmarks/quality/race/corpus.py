"""Gives a peer the clips, phonemes, mels and vocoder of one of our runs."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import webdataset
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.quality.sentence_test import FLOOR_MEL, RATE, validation_samples
from tts_ds.audio.decode import decode
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.inference.synthesizer import Synthesizer

# Clips are sorted by length within this many batches, which leaves little padding.
_BATCHES_SORTED_TOGETHER = 16
# Matcha-TTS's U-Net halves the frames twice.
_FRAME_MULTIPLE = 4


class Batch(NamedTuple):
    """Padded (clips, tokens) ids and (clips, n_mels, frames) normalised mels, with their lengths."""

    tokens: Tensor
    token_lengths: Tensor
    mels: Tensor
    frame_lengths: Tensor


class Corpus:
    """The training clips of a run, as ids and mels in memory, and the texts of its validation clips."""

    def __init__(self, shards: Path, run: Path) -> None:
        self.tokenizer = Synthesizer.load(run).tokenizer
        self.vocoder = GriffinLim(FLOOR_MEL)
        held_out = validation_samples(run)
        self.validation_texts = list(dict.fromkeys(sample.text for sample in held_out))

        started = time.process_time()
        self.clips = list(self._read(shards, {sample.source for sample in held_out}))
        values = torch.cat([mel for _, mel in self.clips])
        self.mean, self.deviation = values.mean(), values.std()
        self.preprocessing_seconds = time.process_time() - started

    def _read(self, shards: Path, left_out: set[str]) -> Iterator[tuple[Tensor, Tensor]]:
        to_mel = MelSpectrogram(FLOOR_MEL)
        tars = [str(path) for path in sorted(shards.rglob("*.tar"))]
        for sample in webdataset.WebDataset(tars, shardshuffle=False).decode():
            if sample["json"]["source"] in left_out:
                continue
            waveform = torch.from_numpy(decode(sample["ogg"], RATE))
            [mel] = to_mel(waveform[None], torch.tensor([len(waveform)]))
            ids = self.ids(sample["json"]["text"])
            # The peers' alignment search needs a frame for each token and blank, and Glow-TTS may drop the last frame.
            if len(with_blanks(ids)) < len(mel):
                yield ids, mel

    def ids(self, text: str) -> Tensor:
        """Return the ids of a text's phonemes between two blanks, which are 0 and take the silence around them."""
        return torch.nn.functional.pad(torch.tensor(self.tokenizer.encode(text, "en")) + 1, (1, 1))

    def batches(self, clips: int, seed: int, has_blanks: bool) -> Iterator[Batch]:
        """Yield batches of so many clips without end, in an order that follows from the seed."""
        generator = np.random.default_rng(seed)
        while True:
            chosen = generator.choice(len(self.clips), clips * _BATCHES_SORTED_TOGETHER, replace=False)
            by_length = sorted(chosen, key=lambda index: len(self.clips[index][1]))
            for rows in generator.permutation(np.reshape(by_length, (-1, clips))):
                yield self._batch(rows, has_blanks)

    def _batch(self, rows: NDArray[np.intp], has_blanks: bool) -> Batch:
        ids = [self.clips[row][0] for row in rows]
        if has_blanks:
            ids = [with_blanks(clip) for clip in ids]
        mels = [(self.clips[row][1] - self.mean) / self.deviation for row in rows]
        padded = pad_sequence(mels, batch_first=True).transpose(1, 2)
        return Batch(
            pad_sequence(ids, batch_first=True),
            torch.tensor([len(clip) for clip in ids]),
            torch.nn.functional.pad(padded, (0, -padded.shape[2] % _FRAME_MULTIPLE)),
            torch.tensor([len(mel) for mel in mels]),
        )

    def waveform(self, mel: Tensor) -> NDArray[np.float32]:
        """Turn a normalised (frames, n_mels) mel into samples."""
        return self.vocoder(mel * self.deviation + self.mean).numpy()


def with_blanks(ids: Tensor) -> Tensor:
    """Put a blank between every two phonemes of what `Corpus.ids` returns."""
    spread = ids.new_zeros(2 * len(ids) - 3)
    spread[1::2] = ids[1:-1]
    return spread
