"""A rank's batch for one update, and the functions that send it through a socket.

The samples are never pickled. They follow as the rows of each padded micro-batch, so the kernel writes them straight
to where the trainer wants them, in one call that does not hold the interpreter's lock.
"""

import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tts_ds.clip import Clip
from tts_ds.data.loading.fetch import Damage

Padded = TypeVar("Padded", bound=ArrayLike)

_SIZE_BYTES = 8


@dataclass(frozen=True)
class LocalBatch:
    """The clips that one rank trains on in one update, cut into micro-batches."""

    update: int
    # Every rank has equally many micro-batches. An empty one stands for a dummy.
    micro_batches: list[list[Clip]]
    # The number of clips and their seconds in the whole update, over all ranks.
    clips: int
    seconds: float
    # This rank's clips that are missing from the micro-batches.
    damaged: list[Damage] = field(default_factory=list)
    # Why nothing could be read, if storage stayed away.
    outage: str | None = None
    # Each micro-batch's audio by its index, as (clips, samples) in pinned memory. Only a GPU's loader fills it.
    waveforms: dict[int, Any] = field(default_factory=dict)


def send_batch(link: socket.socket, batch: LocalBatch) -> None:
    """Send a batch through a socket: all but its audio as a pickle, and then the audio as padded rows."""
    outlines = [[_outline(clip) for clip in clips] for clips in batch.micro_batches]
    send_pickled(link, pickle.dumps((replace(batch, micro_batches=[]), outlines)))
    for clips in filter(None, batch.micro_batches):
        silence = np.zeros(max(len(clip.waveform) for clip in clips), np.float32)
        references = [clip.reference for clip in clips if clip.reference is not None]
        rows = [part for clip in clips for part in (clip.waveform, silence[len(clip.waveform) :])]
        # Even an empty write fails once the other end has all that it wanted, and has closed.
        for samples in filter(len, rows + references):
            link.sendall(np.ascontiguousarray(samples, np.float32).data)


def receive_batch(
    link: socket.socket, empty: Callable[[tuple[int, int]], Padded]
) -> tuple[LocalBatch, dict[int, Padded]]:
    """Receive a batch, and return it with each micro-batch's padded audio, by index.

    `empty` allocates each float32 (clips, samples) array. The clips' waveforms are views of those arrays.
    """
    message = receive_pickled(link)
    if isinstance(message, Exception):
        raise message
    batch, outlines = message
    padded: dict[int, Padded] = {}
    for index, clips in enumerate(outlines):
        batch.micro_batches.append([])
        if not clips:
            continue
        padded[index] = empty((len(clips), max(samples for samples, _, _ in clips)))
        rows = np.asarray(padded[index])
        references = np.empty(sum(samples or 0 for _, samples, _ in clips), np.float32)
        _fill(link, rows)
        _fill(link, references)
        for row, (samples, referring, rest) in zip(rows, clips, strict=True):
            reference = None
            if referring is not None:
                reference, references = references[:referring], references[referring:]
            batch.micro_batches[index].append(Clip(row[:samples], reference=reference, **rest))
    return batch, padded


def send_pickled(link: socket.socket, pickled: bytes) -> None:
    link.sendall(len(pickled).to_bytes(_SIZE_BYTES) + pickled)


def receive_pickled(link: socket.socket) -> Any:
    """Receive and unpickle one message, which must be from a process of ours. Raise EOFError if that has gone."""
    _fill(link, size := bytearray(_SIZE_BYTES))
    _fill(link, pickled := bytearray(int.from_bytes(size)))
    return pickle.loads(pickled)


def _outline(clip: Clip) -> tuple[int, int | None, dict[str, Any]]:
    """Return the lengths of a clip's waveform and of its reference, and all its other fields."""
    rest = dict(vars(clip))
    waveform, reference = rest.pop("waveform"), rest.pop("reference")
    return len(waveform), None if reference is None else len(reference), rest


def _fill(link: socket.socket, buffer: bytearray | NDArray[np.float32]) -> None:
    rest = memoryview(buffer if isinstance(buffer, bytearray) else buffer.reshape(-1).data).cast("B")
    while rest:
        if not (count := link.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
