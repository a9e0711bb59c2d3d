"""The job of indexing WebDataset tars where they lie, with a task for each tar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from tts_ds.audio.checks import check_recording
from tts_ds.audio.decode import AudioError, read_recording
from tts_ds.data.format.sample import Sample, by_role, parse_sample, unused_fields
from tts_ds.data.format.scores import numeric_cells
from tts_ds.data.format.tar import Member
from tts_ds.data.prepare import reading
from tts_ds.data.prepare.clip import audio_hash, transcript
from tts_ds.data.prepare.contents import Label
from tts_ds.data.prepare.job import Job, Task
from tts_ds.data.prepare.options import PrepareOptions
from tts_ds.data.prepare.part import ROW, Part, Tar, row_of
from tts_ds.data.prepare.skipped import TRUNCATED_TAR, Skip
from tts_ds.data.prepare.tars import codes
from tts_ds.data.prepare.tars.tar_clips import TarClips
from tts_ds.errors import UserError
from tts_ds.features import CODES, Features
from tts_ds.text.languages import ADVICE, language_tag
from tts_ds.utils.console import log
from tts_ds.utils.rng import key_of

_CLIPS_TRIED = 16
_LARGEST_SPAN_BYTES = 1 << 30


def tar_job(tars: Sequence[Tar], work: Path, options: PrepareOptions) -> Job:
    """Look at the first clips of the first tar, and return the job of indexing all the tars."""
    if options.audio_root:
        raise UserError("--audio-root is for lists, and tars hold their own audio. Leave it out.")
    size = sum(tar.size for tar in tars)
    log.info(f"Indexing {len(tars):,} WebDataset tars ({size / 1e6:,.1f} MB) where they lie.")
    identity = {
        "the corpus": f"{tars[0].location} and {len(tars) - 1} more tars",
        "the number of bytes": size,
        "the hash of the tars' names and sizes": f"{key_of(*(value for tar in tars for value in tar)):016x}",
    }
    sizes = {Part(work, number, tar): tar.size for number, tar in enumerate(tars)}
    first_clips = _first_clips(tars[0], options)
    kind = codes.kind_of_codes([sample for _, _, sample in first_clips], options.codec, tars[0].location)

    def tasks(parts: Sequence[Part]) -> Iterator[Task]:
        return (IndexTar(part, tars[part.number], options, kind) for part in parts)

    shown = _reading(tars[0], *first_clips[0]) if first_clips else ""
    has_audio = not kind or all(sample.audio for _, _, sample in first_clips)
    return Job(identity, shown, sizes, "B", tasks, features={CODES: kind} if kind else {}, has_audio=has_audio)


@dataclass(frozen=True)
class IndexTar:
    """The task that checks each clip of one tar, and records its position and labels."""

    part: Part
    tar: Tar
    options: PrepareOptions
    # The kind of codes that every clip must have. If this is None, every clip must have audio.
    kind: Features | None = None

    def __call__(self, advance: Callable[[int], object]) -> None:
        clips = TarClips(self.tar)
        rows, labels, skips = [], [], []
        number = position = 0
        for number, group in enumerate(clips.groups(), 1):
            try:
                row, label = self._indexed(clips, group, number)
            except AudioError as error:
                name = by_role(group).get("audio", group[0]).name
                skips.append(Skip(number, error.reason, name, f"{error.detail}, in {self.tar.location}"))
            else:
                rows.append(row)
                labels.append(label)
            advance(group[-1].end - position)
            position = group[-1].end
        if clips.damage:
            skips.append(Skip(number + 1, TRUNCATED_TAR, self.tar.location, clips.damage))
        advance(self.tar.size - position)
        self.part.finish(np.array(rows, ROW), labels, skips)

    def _indexed(self, clips: TarClips, group: list[Member], number: int) -> tuple[np.void, Label]:
        """Return a clip's row of the index and its label. Raise AudioError if the clip must be skipped."""
        span, sample = _sample(clips, group, self.options)
        sample = replace(sample, text=transcript(sample.text, self.options))
        if self.kind:
            (seconds, digest), rate = codes.measured(sample, self.kind, self.options), self.kind.sample_rate
        if sample.audio:
            recording = read_recording(sample.audio, self.options.max_seconds)
            check_recording(recording, sample.text, self.options.min_seconds)
            seconds, digest, rate = recording.seconds, audio_hash(recording), recording.sample_rate
        elif not self.kind:
            raise AudioError("unpaired_member", "it has no audio next to it")
        row = row_of(group[0].start, span, sample, seconds, sample.quality, digest)
        return row, Label.of(number, sample, rate, numeric_cells(unused_fields(span)))


def _sample(clips: TarClips, group: list[Member], options: PrepareOptions) -> tuple[bytes, Sample]:
    """Return a clip's bytes and what they hold. Raise AudioError if it is incomplete or malformed."""
    has_sound = (roles := by_role(group).keys()) & {"audio", codes.MEMBER}
    if not (has_sound and (options.untranscribed or roles & {"json", "txt"})):
        raise AudioError("unpaired_member", f"it has no {'text' if has_sound else 'audio'} next to it")
    if (size := group[-1].end - group[0].start) > _LARGEST_SPAN_BYTES:
        raise AudioError("too_long", f"it has {size:,} bytes")
    span = clips.span(group)
    try:
        sample = parse_sample(span, needs_text=not options.untranscribed)
        (sample.text + sample.speaker + sample.language).encode()  # JSON can spell half a character
    except ValueError as error:
        raise AudioError("malformed_clip", str(error)) from error
    if (language := language_tag(sample.language)) is None:
        raise AudioError("malformed_clip", f"its language, {sample.language[:40]!r}, is not known. {ADVICE[:-1]}")
    return span, replace(sample, language=language or options.language or "")


def _first_clips(tar: Tar, options: PrepareOptions) -> list[tuple[list[Member], bytes, Sample]]:
    """Return the members, bytes and content of the readable clips among a tar's first few."""
    clips, found = TarClips(tar), []
    for group in islice(clips.groups(), _CLIPS_TRIED):
        with suppress(AudioError):
            found.append((group, *_sample(clips, group, options)))
    return found


def _reading(tar: Tar, group: list[Member], span: bytes, sample: Sample) -> str:
    """Return a description for people of how one clip of a tar was read."""
    roles = by_role(group)
    values = {"audio": (roles.get("audio") or roles[codes.MEMBER]).name, "text": sample.text}
    values |= {"speaker": sample.speaker, "language": sample.language}
    unused = [name for name in unused_fields(span) if sample.audio or name != "duration"]
    return reading.described(tar.location.rpartition("/")[2], values, {}, unused)
