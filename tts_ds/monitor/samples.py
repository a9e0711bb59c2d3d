"""Speech and pictures from a probe. sample_folder.py describes the files."""

import json
import math
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_ds.audio.decode import write_wav
from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings, MelSpectrogram
from tts_ds.batch import Batch, Draws, language_id
from tts_ds.contract import Alignment, Family, SpeakOptions, Speech
from tts_ds.monitor import plots, sample_folder
from tts_ds.monitor.results import SpeechResult
from tts_ds.monitor.sample_folder import Sample
from tts_ds.monitor.speech import finite, speech_result
from tts_ds.runs.folder import RunFolder
from tts_ds.utils import rng
from tts_ds.utils.files import replacing_folder
from tts_ds.utils.groups import group_labels

# A broken duration predictor can ask for hours of speech. A sample is at most this many times its recording.
_LONGEST_STRETCH = 4


@torch.no_grad()
def write(
    run: RunFolder, update: int, model: Family, batch: Batch, alignment: Alignment, max_seconds: float = math.inf
) -> SpeechResult:
    settings, mels, real_mels = model.setup.mel, [], []
    vocoder, labels = GriffinLim(settings), group_labels([(clip.corpus, clip.language) for clip in batch.clips])
    with replacing_folder(sample_folder.folder_of(run, update)) as folder:
        for place, (clip, speech) in enumerate(
            zip(batch.clips, _speak(model, batch, alignment, max_seconds), strict=True)
        ):
            sample = Sample(clip.text, clip.source, folder, place)
            frames, tokens = int(batch.frame_lengths[place]), alignment.tokens(place)
            real = torch.tensor(clip.waveform) if len(clip.waveform) else model.waveform_of(clip.features).cpu()
            real_mels.append(MelSpectrogram(settings)(real[None], torch.tensor([len(real)]))[0])
            real_mel = _array(real_mels[-1])
            mel, waveform = _mel_and_waveform(speech, _LONGEST_STRETCH * frames, settings, vocoder)
            mels.append(mel)
            write_wav(sample.file(".wav"), _array(waveform), settings.sample_rate)
            write_wav(sample.file("-real.wav"), _array(real), settings.sample_rate)
            plots.spectrogram(_array(mel), real_mel.max()).save(sample.file("-mel.png"))
            plots.spectrogram(real_mel, real_mel.max()).save(sample.file("-real-mel.png"))
            scores, durations = alignment.log_likelihood[place, :tokens, :frames], alignment.durations[place, :tokens]
            plots.alignment(_array(scores), _array(durations)).save(sample.file("-alignment.png"))
        clips = [
            {"text": clip.text, "source": clip.source, "group": label}
            for clip, label in zip(batch.clips, labels, strict=True)
        ]
        listing = json.dumps({"version": sample_folder.FORMAT_VERSION, "clips": clips})
        (folder / sample_folder.LISTING).write_text(listing, encoding="utf-8")
    return speech_result(mels, real_mels)


def _speak(model: Family, batch: Batch, alignment: Alignment, max_seconds: float) -> list[Speech]:
    """Hurried if it would be far too long, and silent if its length is not even a number."""
    stretch = float((alignment.predicted.float().sum(dim=1).cpu() / batch.frame_lengths).max())
    if not math.isfinite(stretch):
        return [Speech(waveform=torch.zeros(clip.samples)) for clip in batch.clips]
    longest = 2 * int(batch.sample_lengths.max()) / model.setup.mel.sample_rate
    options = SpeakOptions(speed=max(1.0, stretch / _LONGEST_STRETCH), max_seconds=min(max_seconds, longest))
    speeches: list[Speech] = []
    for language, group in groupby(batch.clips, lambda clip: language_id(clip.language, model.setup.languages)):
        clips = list(group)
        draws = Draws([clip.key for clip in clips], rng.key_of("sample"), batch.device)
        speeches += model.speak([clip.tokens for clip in clips], None, draws, replace(options, language=language))
    return speeches


def _mel_and_waveform(
    speech: Speech, most_frames: int, settings: MelSettings, vocoder: GriffinLim
) -> tuple[Tensor, Tensor]:
    """(frames, n_mels) and (samples,). Whatever is not finite becomes silence."""
    if speech.mel is not None and len(speech.mel):
        mel = finite(speech.mel[:most_frames])
        return mel, vocoder(mel)
    waveform = torch.zeros(0) if speech.waveform is None else speech.waveform
    waveform = waveform[: most_frames * settings.hop_length].float().nan_to_num(0, 0, 0).clamp(-1, 1)
    return MelSpectrogram(settings)(waveform[None], torch.tensor([len(waveform)]))[0], waveform


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.float().cpu().numpy()
