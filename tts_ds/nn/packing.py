"""Packed batches, in which clips lie end to end in one tensor, so that no work is spent on padding."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.transfer import to_device
from tts_ds.utils.buckets import bucket


class Packing:
    """The layout of a packed tensor: which of its rows (frames or tokens) belong to each clip.

    Every shape follows from the lengths on the host, so nothing here waits for a GPU.
    """

    def __init__(self, lengths: Tensor, device: torch.device, fixed: tuple[int, int] | None = None) -> None:
        """Describe clips of the given `lengths`, a (clips,) int64 tensor on the host.

        In a CUDA graph they change from replay to replay, and so are on the device. `fixed` then gives their sum and
        a bound on the longest, and every shape follows from those.
        """
        self.lengths = lengths
        self.device = device
        self.clips = len(lengths)
        self.is_fixed = fixed is not None
        self.rows, self.longest = fixed or (int(lengths.sum()), int(lengths.max()))
        # Bounds that many batches share, for kernels that only need to know how much room to leave.
        self.clips_bound = self.clips if fixed else bucket(self.clips, per_octave=2)
        self.longest_bound = self.longest if fixed else bucket(self.longest, per_octave=1)
        self._widened: dict[tuple[int, int], tuple[Packing, Tensor]] = {}

    @cached_property
    def device_lengths(self) -> Tensor:
        return to_device(self.lengths, self.device)

    @cached_property
    def offsets(self) -> Tensor:
        """The first row of each clip, and then the number of rows, as (clips + 1,) int32."""
        return functional.pad(self.device_lengths.cumsum(0), (1, 0)).int()

    @cached_property
    def bound_offsets(self) -> Tensor:
        """The offsets with empty clips added, as (clips_bound + 1,), so that many batches share one shape."""
        lengths = functional.pad(self.lengths, (1, self.clips_bound - self.clips))
        return to_device(lengths.cumsum(0).int(), self.device)

    @cached_property
    def clip(self) -> Tensor:
        """The index of the clip that each row belongs to, as (rows,)."""
        return torch.repeat_interleave(self.device_lengths, output_size=self.rows)

    @cached_property
    def position(self) -> Tensor:
        """The index of each row within its clip, as (rows,)."""
        return torch.arange(self.rows, device=self.device) - self.offsets[self.clip]

    @cached_property
    def is_real(self) -> Tensor:
        """A (clips, longest) mask of the padded form, false in the padding."""
        return torch.arange(self.longest, device=self.device) < self.device_lengths[:, None]

    def pack(self, padded: Tensor) -> Tensor:
        """Drop the padding from (clips, longest or more, ...), and return (rows, ...)."""
        return padded.flatten(0, 1).index_select(0, self.clip * padded.shape[1] + self.position)

    def pad(self, packed: Tensor) -> Tensor:
        """Spread packed (rows, ...) out to (clips, longest, ...), with zeros in the padding."""
        padded = placed(packed, self.clip * self.longest + self.position, self.clips * self.longest)
        return padded.unflatten(0, (self.clips, self.longest))

    def split(self, packed: Tensor) -> tuple[Tensor, ...]:
        """Return a view of each clip's rows."""
        return packed.split(self.lengths.tolist())

    def sum(self, packed: Tensor) -> Tensor:
        """Add up each clip's rows, from (rows, ...) to (clips, ...) in float32."""
        # Atomic additions would change the rounding from one run to the next on a GPU.
        return self.pad(packed.float()).sum(1)

    def mean(self, packed: Tensor) -> Tensor:
        """Average each clip's rows, from (rows, ...) to (clips, ...) in float32."""
        return self.sum(packed) / self.device_lengths.view(-1, *[1] * (packed.dim() - 1))

    def spread(self, per_clip: Tensor) -> Tensor:
        """Repeat each clip's vector at all of its rows, from (clips or more, width) to (rows, width)."""
        return _Spread.apply(per_clip, self.clip)

    def spread_all(self, *per_clip: Tensor) -> Sequence[Tensor]:
        """Apply `spread` to several tensors. Once compiled, their gradients share one matrix product."""
        if torch.compiler.is_compiling():
            return self.spread(torch.cat(per_clip, dim=1)).chunk(len(per_clip), dim=1)
        return [self.spread(vectors) for vectors in per_clip]

    def with_lengths(self, lengths: Tensor) -> "Packing":
        """Return a packing of as many clips with other lengths. If those are on a GPU, the host waits for them."""
        return Packing(lengths.cpu(), self.device)

    def copies(self, count: int) -> "Packing":
        """Return a packing that holds all the present clips `count` times over."""
        return Packing(self.lengths.repeat(count), self.device)

    def bucketed(self) -> "Packing":
        """Return this packing with one more clip at the end, which rounds the rows up to a size that many batches
        share.
        """
        if self.is_fixed:
            return self
        spare = torch.tensor([bucket(self.rows + 1) - self.rows])
        return Packing(torch.cat([self.lengths, spare]), self.device)

    def grouped(self, size: int) -> tuple["Packing", Tensor]:
        """Return a packing with a row for every `size` rows of a clip, and for any that are left over at its end.

        With it come the (rows,) indexes of the present rows among the groups' members, padding included.
        """
        groups = Packing(-(-self.lengths // size), self.device)
        return groups, groups.offsets[self.clip] * size + self.position

    def times(self, factor: int) -> "Packing":
        """Return a packing with `factor` rows for each of the present ones."""
        fixed = (self.rows * factor, self.longest * factor) if self.is_fixed else None
        return Packing(self.lengths * factor, self.device, fixed)

    def widened(self, before: int, after: int) -> tuple["Packing", Tensor]:
        """Return a packing with extra rows around each clip, and the (rows,) indexes of the present rows in it."""
        if (before, after) not in self._widened:
            added = before + after
            slots = torch.arange(self.rows, device=self.device) + self.clip * added + before
            fixed = (self.rows + self.clips * added, self.longest + added) if self.is_fixed else None
            self._widened[before, after] = Packing(self.lengths + added, self.device, fixed), slots
        return self._widened[before, after]


class _Spread(torch.autograd.Function):
    """The repetition of each clip's vector at its rows, with a matrix product for its gradient.

    Thousands of atomic additions to each vector would be slow, and their order would vary.
    """

    @staticmethod
    def forward(ctx: Any, per_clip: Tensor, clip: Tensor) -> Tensor:
        ctx.save_for_backward(clip)
        ctx.clips = per_clip.shape[0]
        return per_clip.index_select(0, clip)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (clip,) = ctx.saved_tensors
        is_member = torch.arange(ctx.clips, device=clip.device)[:, None] == clip
        return is_member.to(gradient.dtype) @ gradient, None


def placed(rows: Tensor, slots: Tensor, size: int) -> Tensor:
    """Return (size, ...) zeros with `rows` written at the indexes `slots`, which must be distinct."""
    zeros = rows.new_zeros(size, *rows.shape[1:])
    return zeros.index_put((slots,), rows) if torch.jit.is_tracing() else zeros.index_copy_(0, slots, rows)


def per_frame(rows: Tensor, durations: Tensor, frames: Packing) -> Tensor:
    """Repeat each token's row for as many frames as it lasts, from (tokens, width) to (frames, width)."""
    return repeated(rows, token_of_frames(durations, frames))


def token_of_frames(durations: Tensor, frames: Packing) -> Tensor:
    """Return the (frames,) row of the token that each frame belongs to, given how many frames each token lasts."""
    if torch.jit.is_tracing():
        return (torch.arange(frames.rows)[:, None] >= durations.cumsum(0)).sum(1)
    return torch.repeat_interleave(durations, output_size=frames.rows)


def repeated(rows: Tensor, index: Tensor) -> Tensor:
    """Return `rows[index]` of a matrix, such that the gradients of a row's many copies add up in float32."""
    if rows.is_cuda:
        return functional.embedding(index, rows)
    return rows.float().index_select(0, index).to(rows.dtype)
