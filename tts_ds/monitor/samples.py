"""Making the monitor's speech samples and pictures during training. sample_folder.py describes the files."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.decode import write_wav
from tts_ds.audio.mel import MelSettings
from tts_ds.batch import Batch, Draws, language_id
from tts_ds.contract import Alignment, Family, SpeakOptions, Speech
from tts_ds.inference.coder import Coder
from tts_ds.monitor import plots, sample_folder
from tts_ds.monitor.sample_folder import SpokenSample
from tts_ds.monitor.speech import Traits, finite
from tts_ds.utils import rng
from tts_ds.utils.groups import group_labels

# A broken duration predictor can ask for hours of speech. A sample is at most this many times its recording.
_LONGEST_STRETCH = 4


def describe(folder: Path, batch: Batch, alignment: Alignment) -> None:
    """Write samples.json, which lists the clips that the monitor speaks, and the pictures of their alignments."""
    labels = group_labels([(clip.corpus, clip.language) for clip in batch.clips])
    listed = []
    for number, (clip, label) in enumerate(zip(batch.clips, labels, strict=True)):
        frames, tokens = int(batch.frame_lengths[number]), alignment.tokens(number)
        scores, durations = alignment.log_likelihood[number, :tokens, :frames], alignment.durations[number, :tokens]
        picture = plots.alignment(_array(scores), _array(durations))
        picture.save(SpokenSample(clip.text, clip.source, folder, number).file("-alignment.png"))
        listed.append({"text": clip.text, "source": clip.source, "group": label})
    listing = json.dumps({"version": sample_folder.FORMAT_VERSION, "clips": listed})
    (folder / sample_folder.LISTING).write_text(listing, encoding="utf-8")


@torch.no_grad()
def speak(
    folder: Path, numbers: Sequence[int], model: Family, batch: Batch, max_seconds: float = math.inf
) -> list[tuple[Traits, Traits]]:
    """Write a batch's speech samples, and return the loudness and spectral variation of each and of its recording.

    `numbers` are the clips' numbers in samples.json.
    """
    settings = model.setup.mel
    coder = Coder(model.setup, batch.device)
    traits = []
    for index, speech in enumerate(_speeches(model, batch, max_seconds)):
        clip = batch.clips[index]
        if len(clip.waveform):
            real = torch.tensor(clip.waveform)
        else:
            real = coder.decode_stored(clip.features[model.setup.target.stored_name])
        real_mel = coder.mel(real)
        most_frames = _LONGEST_STRETCH * int(batch.frame_lengths[index])
        mel, waveform = _mel_and_waveform(speech, most_frames, settings, coder)

        sample = SpokenSample(clip.text, clip.source, folder, numbers[index])
        write_wav(sample.file(".wav"), _array(waveform), settings.sample_rate)
        write_wav(sample.file("-real.wav"), _array(real), settings.sample_rate)
        loudest = float(real_mel.max())
        plots.spectrogram(_array(mel), loudest).save(sample.file("-mel.png"))
        plots.spectrogram(_array(real_mel), loudest).save(sample.file("-real-mel.png"))
        traits.append((Traits.of(mel), Traits.of(real_mel)))
    return traits


def _speeches(model: Family, batch: Batch, max_seconds: float) -> list[Speech]:
    """Speak the texts: hurried if they would be far too long, and as silence if their length is not a number."""
    stretch = 1.0
    if alignment := model.align(batch):
        stretch = float((alignment.predicted.float().sum(dim=1).cpu() / batch.frame_lengths).max())
    if not math.isfinite(stretch):
        return [Speech(waveform=torch.zeros(clip.samples)) for clip in batch.clips]
    longest = 2 * int(batch.sample_lengths.max()) / model.setup.mel.sample_rate
    options = SpeakOptions(
        speed=max(1.0, stretch / _LONGEST_STRETCH),
        language=language_id(batch.clips[0].language, model.setup.languages),
        max_seconds=min(max_seconds, longest),
    )
    draws = Draws([clip.key for clip in batch.clips], rng.key_of("sample"), batch.device)
    return model.speak([clip.tokens for clip in batch.clips], None, draws, options)


def _mel_and_waveform(speech: Speech, most_frames: int, settings: MelSettings, coder: Coder) -> tuple[Tensor, Tensor]:
    """Return speech as a (frames, n_mels) mel and as a waveform, cut to a limit. Non-finite values become silence."""
    if speech.mel is not None and len(speech.mel):
        mel = finite(speech.mel[:most_frames])
        return mel, coder.waveform_of(Speech(mel=mel))
    is_empty = speech.target is not None and not len(speech.target)
    waveform = torch.zeros(0) if is_empty else coder.waveform_of(speech)
    waveform = waveform[: most_frames * settings.hop_length].float().nan_to_num(0, 0, 0).clamp(-1, 1)
    return coder.mel(waveform), waveform


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.float().cpu().numpy()
