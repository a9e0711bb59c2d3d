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
            # The peers' alignment search needs a frame for each token, and Glow-TTS may drop the last frame.
            if len(ids) < len(mel):
                yield ids, mel

    def ids(self, text: str) -> Tensor:
        """Return the ids of a text's phonemes with a blank, which is 0, around each of them."""
        phonemes = torch.tensor(self.tokenizer.encode(text, "en"))
        ids = torch.zeros(2 * len(phonemes) + 1, dtype=torch.long)
        ids[1::2] = phonemes + 1
        return ids

    def batches(self, clips: int, seed: int) -> Iterator[Batch]:
        """Yield batches of so many clips without end, in an order that follows from the seed."""
        generator = np.random.default_rng(seed)
        while True:
            chosen = generator.choice(len(self.clips), clips * _BATCHES_SORTED_TOGETHER, replace=False)
            by_length = sorted(chosen, key=lambda index: len(self.clips[index][1]))
            for rows in generator.permutation(np.reshape(by_length, (-1, clips))):
                yield self._batch(rows)

    def _batch(self, rows: NDArray[np.intp]) -> Batch:
        ids = [self.clips[row][0] for row in rows]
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
