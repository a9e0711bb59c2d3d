"""Clips laid end to end in one tensor, so that no work is spent on padding."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tts_ds.transfer import to_device
from tts_ds.utils.buckets import bucket


class Packing:
    """Where each clip lies among the rows (frames or tokens) of a packed tensor.

    Every shape follows from the lengths on the host, so nothing here waits for a GPU.
    """

    def __init__(self, lengths: Tensor, device: torch.device, fixed: tuple[int, int] | None = None) -> None:
        """`lengths` is (clips,) int64, on the host.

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
        """(clips + 1,) int32: each clip's first row, and then the number of rows."""
        return functional.pad(self.device_lengths.cumsum(0), (1, 0)).int()

    @cached_property
    def bound_offsets(self) -> Tensor:
        """(clips_bound + 1,) the offsets, with empty clips added."""
        lengths = functional.pad(self.lengths, (1, self.clips_bound - self.clips))
        return to_device(lengths.cumsum(0).int(), self.device)

    @cached_property
    def clip(self) -> Tensor:
        """(rows,) the clip that each row belongs to."""
        return torch.repeat_interleave(self.device_lengths, output_size=self.rows)

    @cached_property
    def position(self) -> Tensor:
        """(rows,) each row's place in its clip."""
        return torch.arange(self.rows, device=self.device) - self.offsets[self.clip]

    @cached_property
    def is_real(self) -> Tensor:
        """(clips, longest) false in the padding."""
        return torch.arange(self.longest, device=self.device) < self.device_lengths[:, None]

    def pack(self, padded: Tensor) -> Tensor:
        """(clips, longest or more, ...) to (rows, ...)."""
        return padded.flatten(0, 1).index_select(0, self.clip * padded.shape[1] + self.position)

    def pad(self, packed: Tensor) -> Tensor:
        """(rows, ...) to (clips, longest, ...), with zeros in the padding."""
        padded = placed(packed, self.clip * self.longest + self.position, self.clips * self.longest)
        return padded.unflatten(0, (self.clips, self.longest))

    def split(self, packed: Tensor) -> tuple[Tensor, ...]:
        return packed.split(self.lengths.tolist())

    def sum(self, packed: Tensor) -> Tensor:
        """(rows, ...) to (clips, ...) float32."""
        # Atomic additions would change the rounding from one run to the next on a GPU.
        return self.pad(packed.float()).sum(1)

    def mean(self, packed: Tensor) -> Tensor:
        """(rows, ...) to (clips, ...) float32."""
        return self.sum(packed) / self.device_lengths.view(-1, *[1] * (packed.dim() - 1))

    def spread(self, per_clip: Tensor) -> Tensor:
        """(clips or more, width) to (rows, width): each clip's vector at all of its rows."""
        return _Spread.apply(per_clip, self.clip)

    def spread_all(self, *per_clip: Tensor) -> Sequence[Tensor]:
        """`spread` of each. Compiled, the joining costs no copy, and their gradients share one matrix product."""
        if torch.compiler.is_compiling():
            return self.spread(torch.cat(per_clip, dim=1)).chunk(len(per_clip), dim=1)
        return [self.spread(each) for each in per_clip]

    def bucketed(self) -> "Packing":
        """With one more clip at the end, which fills the rows up to a bucket. The present rows keep their places."""
        if self.is_fixed:
            return self
        spare = torch.tensor([bucket(self.rows + 1) - self.rows])
        return Packing(torch.cat([self.lengths, spare]), self.device)

    def widened(self, before: int, after: int) -> tuple["Packing", Tensor]:
        """The packing with extra rows around each clip, and (rows,) where the present rows lie in it."""
        if (before, after) not in self._widened:
            added = before + after
            slots = torch.arange(self.rows, device=self.device) + self.clip * added + before
            fixed = (self.rows + self.clips * added, self.longest + added) if self.is_fixed else None
            self._widened[before, after] = Packing(self.lengths + added, self.device, fixed), slots
        return self._widened[before, after]


class _Spread(torch.autograd.Function):
    """Its gradient is a matrix product. Thousands of atomic additions to each vector would be slow, and unordered."""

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
    """(size, ...) zeros, with `rows` at the distinct `slots`."""
    return rows.new_zeros(size, *rows.shape[1:]).index_copy_(0, slots, rows)


def per_frame(rows: Tensor, durations: Tensor, frames: Packing) -> Tensor:
    """(tokens, width) to (frames, width): each row as often as `durations` says."""
    return repeated(rows, torch.repeat_interleave(durations, output_size=frames.rows))


def repeated(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]` for a matrix, with the gradients of a row's many copies added up in float32."""
    if rows.is_cuda:
        return functional.embedding(index, rows)
    return rows.float().index_select(0, index).to(rows.dtype)
