"""A flow transformer whose core runs at a fraction of the mel's frame rate, between a few faster blocks."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.flow.backbones import Backbone, DiTBlock, Tap, modulated, normalised, weights_of, zeroed
from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing, placed, repeated
from tts_ds.nn.stacks import stack
from tts_ds.utils.buckets import bucket, with_rows

# The outer blocks take as many frames to a row as brings them nearest to this many rows a second.
_OUTER_RATE = 47
# How many rows of the outer blocks make one row of the core.
_CORE_STRIDE = 2
# The blocks at the mel's own rate: their number, their kernel, and their most channels for each mel bin.
_FRAME_BLOCKS, _FRAME_KERNEL, _FRAME_WIDTH_A_BIN = 2, 7, 4


def frames_per_outer_row(frame_rate: float) -> int:
    """Return how many mel frames make one row of the outer blocks: 1 at 50 frames a second, and 2 at 94."""
    return max(1, round(frame_rate / _OUTER_RATE))


def attention_frames(config: FlowConfig, frame_rate: float) -> float:
    """Return the length of clip, in mel frames, at which the blocks' attention costs as much as their weights."""
    fold = frames_per_outer_row(frame_rate)
    layers_by_fold = {fold: config.outer_blocks, fold * _CORE_STRIDE: config.layers - config.outer_blocks}
    weights = (4 + 2 * config.feed_forward_factor) * config.width**2
    products = sum(layers * weights / frames for frames, layers in layers_by_fold.items())
    attention = sum(layers * 2 * config.width / frames**2 for frames, layers in layers_by_fold.items())
    return products / attention


class FrameBlock(nn.Module):
    """A ConvNeXt block at the mel's own rate, whose norm and residual gate are set by the flow's time."""

    def __init__(self, width: int, time_width: int) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(time_width, 3 * width))
        self.conv = PackedConv(width, _FRAME_KERNEL, groups=width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, time: Tensor, frames: Packing) -> Tensor:
        shift, scale, gate = self.modulation(time).chunk(3, dim=1)
        shift, scale, gate = frames.spread_all(shift, 1 + scale, gate)
        return torch.addcmul(x, gate, self.feed_forward(modulated(self.conv(x, frames), shift, scale)))


class MultiRate(Backbone):
    """A DiT whose first and last blocks see about 47 rows a second, and whose core sees half as many.

    Frames are joined side by side and not averaged, so nothing is lost on the way in. The core's output is added to
    its input at the outer rate, which carries the detail past it. Narrow convolutions at the mel's own rate come last,
    and see the inputs again: without them, noise is left at the seams between the rows.
    """

    def __init__(self, config: FlowConfig, n_mels: int, frame_rate: float) -> None:
        fold = frames_per_outer_row(frame_rate)
        frame_width = min(config.width, bucket(_FRAME_WIDTH_A_BIN * n_mels))
        super().__init__(config, n_mels, fold, frame_width)
        width, leading = config.width, config.outer_blocks // 2
        self._n_mels, self._group_frames = n_mels, fold * _CORE_STRIDE
        self.leading = nn.ModuleList(DiTBlock(config) for _ in range(leading))
        self.down = nn.Linear(_CORE_STRIDE * width, width)
        self.core = nn.ModuleList(DiTBlock(config) for _ in range(config.layers - config.outer_blocks))
        self.up = nn.Linear(width, _CORE_STRIDE * width)
        self.trailing = nn.ModuleList(DiTBlock(config) for _ in range(config.outer_blocks - leading))
        self.unfold = nn.Linear(width, fold * frame_width)
        self.frame_input = nn.Linear(2 * n_mels + config.text_width, frame_width)
        self.frame_blocks = nn.ModuleList(FrameBlock(frame_width, width) for _ in range(_FRAME_BLOCKS))
        self.modulation = zeroed(nn.Linear(width, 2 * frame_width))
        self.tapped_layer = min(max(0, self.tapped_layer - leading), len(self.core) - 1)

    def between_rates(self) -> list[nn.Module]:
        """Return the layers that change the rate of the rows, and the blocks at the mel's own rate."""
        return [self.down, self.up, self.unfold, self.frame_blocks]

    def multiply_adds(self, frame_lengths: Tensor) -> float:
        core_rows = -(-frame_lengths // self._group_frames)
        pairs = len(self.core) + self.config.outer_blocks * _CORE_STRIDE**2
        attention = 2 * self.config.width * pairs * float(core_rows.square().sum())
        return self._weights_a_group * float(core_rows.sum()) + attention

    @cached_property
    def _weights_a_group(self) -> int:
        outer = weights_of(self.input, self.position, self.leading, self.trailing, self.unfold)
        of_frames = weights_of(self.frame_input, self.frame_blocks, self.output)
        return weights_of(self.down, self.core, self.up) + _CORE_STRIDE * outer + self._group_frames * of_frames

    def on_frames(self, frames: Packing, x: Tensor, time: Tensor, is_tapped: bool) -> tuple[Tensor, ...]:
        # Each clip is padded to whole groups, so no row of the core holds frames of two clips.
        groups, slots = frames.grouped(self._group_frames)
        x = placed(x, slots, groups.rows * self._group_frames).view(groups.rows, -1)
        velocity, *tapped = self._on_groups(groups, x, time, is_tapped)
        velocity = velocity.reshape(-1, self._n_mels).index_select(0, slots)
        return (velocity, *(repeated(values, slots // self._group_frames) for values in tapped))

    @stack("time")
    def _on_groups(self, groups: Packing, inputs: Tensor, time: Tensor, is_tapped: bool) -> tuple[Tensor, ...]:
        """Return the velocities of each group's frames side by side and, if `is_tapped`, a core block's `Tap`."""
        core_rows = groups.bucketed()
        outer_rows = core_rows.times(_CORE_STRIDE)
        inputs = with_rows(inputs, core_rows.rows)
        x = self.embedded_input(inputs.view(outer_rows.rows, -1), outer_rows)
        time = with_rows(functional.silu(self.embedded_time(time)), core_rows.clips_bound)
        outer_context, core_context = self.attention_context(x, outer_rows), self.attention_context(x, core_rows)

        for block in self.leading:
            x = block(x, time, outer_context)
        slow, tapped = self.down(x.reshape(core_rows.rows, -1)), list[Tensor]()
        for layer, block in enumerate(self.core):
            if is_tapped and layer == self.tapped_layer:
                slow, *_ = shown = block(slow, time, core_context, True)
                tapped += Tap.of(shown, core_context, slice(groups.rows))
            else:
                slow = block(slow, time, core_context)
        x = x + self.up(slow).view_as(x)
        for block in self.trailing:
            x = block(x, time, outer_context)

        frames = core_rows.times(self._group_frames)
        x = self.unfold(normalised(x)).view(frames.rows, -1)
        x = x + self.frame_input(inputs.view(frames.rows, -1))
        for block in self.frame_blocks:
            x = block(x, time, frames)
        scale, shift = self.modulation(time).chunk(2, dim=1)
        velocity = self.output(modulated(x, *frames.spread_all(shift, 1 + scale))).float()
        return (velocity.view(core_rows.rows, -1)[: groups.rows], *tapped)
