"""Feeds a run's clips to the small aligner with which the monitor checks transcripts, on the first rank."""

import dataclasses
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing

import torch

from tts_ds.clip import Clip
from tts_ds.config.schema import DataConfig
from tts_ds.contract import Collate, ModelSetup
from tts_ds.data.format.storage import OutageError
from tts_ds.data.sampling.balance import Packer
from tts_ds.data.sampling.sampler import GlobalSampler
from tts_ds.monitor.code_aligner import slowness
from tts_ds.monitor.negatives import Transcript
from tts_ds.monitor.reference_aligner import CHARACTER_ROWS, AlignerClip, AlignerCorpus, characters, min_aligner_updates
from tts_ds.train.callbacks.validation import ValidationClips
from tts_ds.utils import rng

_BATCH_SECONDS = 32


class RunCorpus(AlignerCorpus):
    """A run's training and validation clips, in the form that the monitor's own small aligner reads."""

    def __init__(
        self,
        clips: ValidationClips,
        data: DataConfig,
        collate: Collate,
        setup: ModelSetup,
        symbols: Counter[str],
    ) -> None:
        self._clips, self._data, self._collate = clips, data, collate
        self.vocabulary_size, self.channels = setup.vocabulary_size, setup.target.channels
        self.has_codes = not setup.target.is_mel
        self.min_updates = min_aligner_updates(symbols.values())
        self.training_clips = sum(source.selection.totals.clips for source in clips.loader.sampler.sources)
        if codes := setup.target.features:
            self.vocabulary_size, self.channels = CHARACTER_ROWS, codes.codebook_size
            self.min_updates = round(self.min_updates * slowness(codes.codebook_size, codes.frame_rate))

    def validation(self) -> list[AlignerClip]:
        return [_on_host(recording) for clips in self._clips.micro_batches() for recording in self.recordings(clips)]

    def sample(self, clips: int) -> list[AlignerClip]:
        found: dict[int, AlignerClip] = {}
        # A batch has a clip or more. Its seed is not that of training, whose first batches would otherwise be empty.
        with closing(self._batches(range(1, clips + 1), seed=1)) as batches:
            for batch in batches:
                found |= {recording.transcript.key: _on_host(recording) for recording in batch}
                if len(found) >= clips:
                    break
        return list(found.values())[:clips]

    def batches(self, updates: range) -> Generator[list[AlignerClip], None, None]:
        return self._batches(updates, seed=0)

    def recordings(self, clips: Sequence[Clip]) -> list[AlignerClip]:
        """Return each clip's transcript with its frames: mel frames, or the first codebook's codes."""
        batch, found = self._collate(clips), []
        for index, (clip, frames) in enumerate(zip(clips, batch.frame_lengths.tolist(), strict=True)):
            if self.has_codes:
                values, lengths = batch.target
                codes = values[index, torch.arange(frames, device=batch.device) * int(lengths[index]) // frames, 0]
                found.append(AlignerClip(dataclasses.replace(Transcript.of(clip), tokens=characters(clip.text)), codes))
            else:
                found.append(AlignerClip(Transcript.of(clip), batch.mel[index, :frames]))
        return found

    def _batches(self, updates: range, seed: int) -> Generator[list[AlignerClip], None, None]:
        """Yield batches of training clips, from a sampler that is separate from the one that trains the model."""
        loader = self._clips.loader
        seconds = max(_BATCH_SECONDS, loader.sampler.longest_milliseconds / 1000)
        data = dataclasses.replace(self._data, batch_seconds=seconds, group_seconds=1)
        sampler, packer = GlobalSampler(loader.sampler.sources, data, seed), Packer(4000 * seconds, True)
        with closing(
            dataclasses.replace(loader, sampler=sampler, packer=packer, rank=0, ranks=1).batches(updates)
        ) as shares:
            for share in shares:
                if share.outage:
                    raise OutageError(share.outage)
                clips = [clip for micro_batch in share.micro_batches for clip in micro_batch]
                yield self.recordings([_keyed_for_good(clip) for clip in clips]) if clips else []


def _keyed_for_good(clip: Clip) -> Clip:
    """Return the clip with a key that is the same in every epoch, so that one held back from the aligner stays so."""
    return dataclasses.replace(clip, key=rng.key_of(clip.corpus, clip.source, clip.text, clip.samples))


def _on_host(recording: AlignerClip) -> AlignerClip:
    return dataclasses.replace(recording, frames=recording.frames.to("cpu", copy=True))
