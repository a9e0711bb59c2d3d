"""Converting the examples of a user's own training loop into clips for the monitor's own small aligner."""

import math
import zlib
from collections import Counter
from collections.abc import Generator, Sequence

import numpy as np
import torch
from torch import Tensor

from tts_ds.errors import MonitorError
from tts_ds.monitor.code_aligner import slowness
from tts_ds.monitor.negatives import Transcript
from tts_ds.monitor.own_loop.examples import Example, bins_come_first
from tts_ds.monitor.reference_aligner import CHARACTER_ROWS, AlignerClip, AlignerCorpus, characters, min_aligner_updates
from tts_ds.nn.alignment import MEL_SPREAD

# Examples state no frame rate, so time is estimated from the usual number of symbols spoken in a second.
_SYMBOLS_A_SECOND = 15
_SYMBOLS_A_BATCH = 32 * _SYMBOLS_A_SECOND
_FRAMES_A_SYMBOL = 2.5
_MOST_CLIPS_A_BATCH = 64
_CLIPS_COUNTED = 256


class ExampleCorpus(AlignerCorpus):
    """A user's examples as training data for the monitor's own aligner.

    Their axes, scale and frame rate are inferred.
    """

    vocabulary_size = CHARACTER_ROWS

    def __init__(self, validation: list[Example], training: Sequence[Example]) -> None:
        if not (hasattr(training, "__len__") and hasattr(training, "__getitem__") and len(training)):
            raise MonitorError(
                "train_examples must be a list, or a dataset with a length and indices. Of a stream, give a list of "
                "a few thousand examples."
            )
        self._validation, self._training, self.training_clips = validation, training, len(training)
        self._order = np.random.default_rng(0).choice(len(training), min(len(training), _CLIPS_COUNTED), replace=False)
        known = validation + [self._example(index) for index in self._order.tolist()]
        self.has_codes = validation[0].mel is None
        # If the tokens are words or their pieces, there are too many to learn quickly, so the aligner reads characters.
        self._reads_text = sum(len(example.text) for example in known) > 2 * sum(
            len(example.tokens) for example in known
        )
        audio = [self._audio(example) for example in known]
        if self.has_codes:
            self._first_code = min(int(codes.min()) for codes in audio)
            self.channels = max(int(codes.max()) for codes in audio) - self._first_code + 1
        else:
            self._is_transposed = bins_come_first(audio)
            audio = [self._time_first(mel) for mel in audio]
            self.channels = audio[0].shape[1]
            self._gain = MEL_SPREAD / max(
                1e-6, float(np.mean([(mel - mel.mean(0)).std(correction=0) for mel in audio]))
            )
        counts = Counter(symbol for example in known for symbol in self._symbols(example))
        frames_a_symbol = sum(map(len, audio)) / counts.total()
        self._repeats = math.ceil(_FRAMES_A_SYMBOL / frames_a_symbol)
        slower = slowness(self.channels, frames_a_symbol * _SYMBOLS_A_SECOND) if self.has_codes else 1
        self.min_updates = round(min_aligner_updates(counts.values()) * slower)

    def validation(self) -> list[AlignerClip]:
        return [self._clip(key, example) for key, example in enumerate(self._validation)]

    def sample(self, clips: int) -> list[AlignerClip]:
        return [self._training_clip(index) for index in self._order[:clips].tolist()]

    def batches(self, updates: range) -> Generator[list[AlignerClip], None, None]:
        for update in updates:
            batch, symbols = [], 0
            for index in np.random.default_rng(update).integers(self.training_clips, size=_MOST_CLIPS_A_BATCH).tolist():
                batch.append(self._training_clip(index))
                if (symbols := symbols + len(batch[-1].transcript.tokens)) >= _SYMBOLS_A_BATCH:
                    break
            yield batch

    def _example(self, index: int) -> Example:
        if not isinstance(example := self._training[index], Example):
            raise MonitorError(f"train_examples[{index}] is a {type(example).__name__}. Wrap it in an Example.")
        return example

    def _training_clip(self, index: int) -> AlignerClip:
        return self._clip(len(self._validation) + index, self._example(index))

    def _clip(self, key: int, example: Example) -> AlignerClip:
        """Scale an example for the aligner, and repeat its frames until there are enough for each symbol."""
        audio = self._audio(example)
        frames = (audio - self._first_code) % self.channels if self.has_codes else self._time_first(audio) * self._gain
        symbols = self._symbols(example)
        transcript = Transcript(key, "".join(map(chr, symbols)), symbols, "", example.group, "")
        return AlignerClip(transcript, frames.repeat_interleave(self._repeats, 0))

    def _symbols(self, example: Example) -> tuple[int, ...]:
        """Return the aligner's tokens for an example: the characters of its text, or else its own tokens."""
        if self._reads_text:
            return characters(example.text)
        numbers = (
            symbol if isinstance(symbol, int) else zlib.crc32(str(symbol).encode()) for symbol in example.symbols()
        )
        return tuple(number % CHARACTER_ROWS for number in numbers)

    def _audio(self, example: Example) -> Tensor:
        """Return an example's mel or codes on the host, after checking their shape."""
        if self.has_codes:
            given, dimensions, kind = example.codes, 1, torch.int64
        else:
            given, dimensions, kind = example.mel, 2, torch.float32
        if given is None:
            raise MonitorError("With train_examples, every example needs its `mel`, or else every one its `codes`.")
        audio = torch.as_tensor(given).detach().to("cpu", kind)
        audio = audio.squeeze(0) if audio.ndim > dimensions else audio
        if audio.ndim != dimensions or not audio.numel():
            wanted = "codes as (frames,), the first codebook" if self.has_codes else "mel as (frames, bins)"
            raise MonitorError(f"An example's audio has the shape {tuple(audio.shape)}. Give one clip's {wanted}.")
        return audio

    def _time_first(self, mel: Tensor) -> Tensor:
        return mel.T if self._is_transposed else mel
