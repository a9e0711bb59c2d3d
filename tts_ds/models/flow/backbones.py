"""The transformers that predict the flow's velocity: F5-TTS's DiT and E2 TTS's U-Net transformer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.models.flow.config import FlowConfig
from tts_ds.nn.attention import LONGEST_WAVELENGTH, AttentionContext, SelfAttention, rotated
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing, placed
from tts_ds.nn.stacks import stack
from tts_ds.utils.buckets import with_rows

_TIME_FREQUENCIES = 128
_TIME_SCALE = 1000
# How far into the layers the tapped block lies.
_TAP_DEPTH = 0.45


class Tap(NamedTuple):
    """The inner values of one middle block that the extra losses for text-to-audio alignment train on.

    For each frame, it has the block's output and the query and key of the block's first attention head.
    """

    output: Tensor
    query: Tensor
    key: Tensor

    @classmethod
    def of(cls, shown: tuple[Tensor, ...], attention_context: AttentionContext, frames: Tensor | slice) -> Self:
        """Collect a block's output and its first head's rotated query and key, for the real frames only."""
        output, *head = shown
        query, key = (rotated(projection, attention_context.rotation[:, :1])[frames, 0] for projection in head)
        return cls(output[frames], query, key)


# Not a list to fill, because ZeRO-3 copies the lists among a module's arguments.
OnTap = Callable[[Tap], None] | None


class Backbone(nn.Module):
    """The base class of the flow transformers, with the input and output layers that they share."""

    def __init__(self, config: FlowConfig, n_mels: int, fold: int = 1, output_width: int | None = None) -> None:
        """Make the layers for rows that each take in `fold` frames, and an output layer for frames of some width."""
        super().__init__()
        self.config = config
        width = config.width
        self.time = nn.Sequential(nn.Linear(2 * _TIME_FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width))
        self.input = nn.Linear(fold * (2 * n_mels + config.text_width), width)
        self.position = nn.ModuleList(
            PackedConv(width, config.position_kernel, config.position_groups) for _ in range(2)
        )
        self.position_activation = nn.SiLU() if config.activation == "silu" else nn.Mish()
        self.output = zeroed(nn.Linear(output_width or width, n_mels))
        self.tapped_layer = int(_TAP_DEPTH * config.layers)

    def forward(
        self, noisy: Tensor, prompt: Tensor, text: Tensor, time: Tensor, frames: Packing, on_tap: OnTap = None
    ) -> Tensor:
        """Predict the velocity of each frame, as (frames, n_mels) float32.

        `noisy` and `prompt` are (frames, n_mels), and `text` is (frames, text_width). `time` is (clips,) float32, from
        0 at pure noise to 1 at speech. `on_tap` is called with the `Tap` of a middle block.
        """
        dtype = self.input.weight.dtype
        x = torch.cat([noisy.to(dtype), prompt.to(dtype), text.to(dtype)], dim=1)
        velocity, *tapped = self.on_frames(frames, x, time, on_tap is not None)
        if on_tap:
            on_tap(Tap(*tapped))
        return velocity

    def on_frames(self, frames: Packing, x: Tensor, time: Tensor, is_tapped: bool) -> tuple[Tensor, ...]:
        """Return the flow's velocity and, if `is_tapped`, a middle block's output and first head's query and key."""
        raise NotImplementedError

    def multiply_adds(self, frame_lengths: Tensor) -> float:
        """Count the multiply-adds of a forward pass over clips of these lengths, in its weights and its attention."""
        raise NotImplementedError

    def embedded_input(self, x: Tensor, rows: Packing) -> Tensor:
        """Project the inputs to (rows, width), and add what the position convolutions see around each row."""
        x = local = self.input(x)
        for conv in self.position:
            local = self.position_activation(conv(local, rows))
        return x + local

    def embedded_time(self, time: Tensor) -> Tensor:
        """Turn the (clips,) flow times into (clips, width)."""
        return self.time(_time_waves(time).to(self.input.weight.dtype))

    def attention_context(self, x: Tensor, packing: Packing) -> AttentionContext:
        return AttentionContext(packing, x, self.config.heads, self.config.rotary_heads)


class FullRate(Backbone):
    """The base class of the flow transformers in which every block sees every frame."""

    @stack("time")
    def on_frames(self, frames: Packing, x: Tensor, time: Tensor, is_tapped: bool) -> tuple[Tensor, ...]:
        x, time = self.embedded_input(x, frames), self.embedded_time(time)
        taps: list[Tap] = []
        velocity = self.output(self.transform(x, time, frames, taps.append if is_tapped else None)).float()
        return (velocity, *taps[0]) if is_tapped else (velocity,)

    def multiply_adds(self, frame_lengths: Tensor) -> float:
        attention = 2 * self.config.layers * self.config.width * float(frame_lengths.square().sum())
        return self._weights_a_frame * float(frame_lengths.sum()) + attention

    @cached_property
    def _weights_a_frame(self) -> int:
        return weights_of(self) - weights_of(self.time)

    def transform(self, x: Tensor, time: Tensor, frames: Packing, on_tap: OnTap) -> Tensor:
        """Run the transformer's blocks and last norm on (frames, width), given the (clips, width) embedded time."""
        raise NotImplementedError


class DiTBlock(nn.Module):
    """A transformer block whose norms and residual gates are set by the flow's time."""

    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(config.width, 6 * config.width))
        self.attention = SelfAttention(config.width, config.heads)
        self.dropout = nn.Dropout(config.dropout)
        self.feed_forward = _feed_forward(config)

    def forward(self, x: Tensor, time: Tensor, attention_context: AttentionContext, is_tapped: bool = False) -> Any:
        shift, scale, gate, next_shift, next_scale, next_gate = self.modulation(time).chunk(6, dim=1)
        shift, scale, gate, next_shift, next_scale, next_gate = attention_context.packing.spread_all(
            shift, 1 + scale, gate, next_shift, 1 + next_scale, next_gate
        )
        attended, *head = self.attention.with_first_head(modulated(x, shift, scale), attention_context)
        x = torch.addcmul(x, gate, self.dropout(attended))
        x = torch.addcmul(x, next_gate, self.feed_forward(modulated(x, next_shift, next_scale)))
        return (x, *head) if is_tapped else x


class DiT(FullRate):
    """F5-TTS's diffusion transformer, in which the flow's time shifts, scales and gates every layer."""

    def __init__(self, config: FlowConfig, n_mels: int) -> None:
        super().__init__(config, n_mels)
        self.blocks = nn.ModuleList(DiTBlock(config) for _ in range(config.layers))
        self.modulation = zeroed(nn.Linear(config.width, 2 * config.width))

    def transform(self, x: Tensor, time: Tensor, frames: Packing, on_tap: OnTap) -> Tensor:
        rows = frames.bucketed()
        x, time = with_rows(x, rows.rows), with_rows(functional.silu(time), rows.clips_bound)
        attention_context = self.attention_context(x, rows)
        for layer, block in enumerate(self.blocks):
            if on_tap and layer == self.tapped_layer:
                x, *_ = shown = block(x, time, attention_context, True)
                on_tap(Tap.of(shown, attention_context, slice(frames.rows)))
            else:
                x = block(x, time, attention_context)
        scale, shift = self.modulation(time).chunk(2, dim=1)
        return modulated(x, *rows.spread_all(shift, 1 + scale))[: frames.rows]


class UNetBlock(nn.Module):
    """A plain pre-norm transformer block, for the U-Net transformer."""

    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.attention_norm = _rms_norm(config)
        self.attention = SelfAttention(config.width, config.heads)
        self.dropout = nn.Dropout(config.dropout)
        self.feed_forward_norm = _rms_norm(config)
        self.feed_forward = _feed_forward(config)

    def forward(self, x: Tensor, attention_context: AttentionContext, is_tapped: bool = False) -> Any:
        attended, *head = self.attention.with_first_head(self.attention_norm(x), attention_context)
        x = x + self.dropout(attended)
        x = x + self.feed_forward(self.feed_forward_norm(x))
        return (x, *head) if is_tapped else x


class UNetT(FullRate):
    """E2 TTS's transformer, whose later layers also see the inputs of the earlier ones, as in a U-Net.

    The flow's time is an extra row before each clip.
    """

    def __init__(self, config: FlowConfig, n_mels: int) -> None:
        super().__init__(config, n_mels)
        pairs = range(config.layers // 2)
        self.down = nn.ModuleList(UNetBlock(config) for _ in pairs)
        self.joins = nn.ModuleList(nn.Linear(2 * config.width, config.width, bias=False) for _ in pairs)
        self.up = nn.ModuleList(UNetBlock(config) for _ in pairs)
        self.norm = _rms_norm(config)

    def transform(self, x: Tensor, time: Tensor, frames: Packing, on_tap: OnTap) -> Tensor:
        with_time, slots = frames.widened(1, 0)
        rows = with_time.bucketed()
        x = placed(x, slots, rows.rows).index_copy(0, with_time.offsets[:-1].long(), time)
        attention_context, skips = self.attention_context(x, rows), []
        for layer, block in enumerate(self.down):
            skips.append(x)
            if on_tap and layer == self.tapped_layer:
                x, *_ = shown = block(x, attention_context, True)
                on_tap(Tap.of(shown, attention_context, slots))
            else:
                x = block(x, attention_context)
        for join, block in zip(self.joins, self.up, strict=True):
            x = block(join(torch.cat([x, skips.pop()], dim=1)), attention_context)
        return self.norm(x.index_select(0, slots))


def weights_of(*modules: nn.Module) -> int:
    """Count the weights of linear and convolutional layers, but for the modulations, which run once for a whole clip.

    The count is from the layers' settings, since ZeRO-3 empties their tensors.
    """
    total = 0
    for name, layer in nn.ModuleList(modules).named_modules():
        if isinstance(layer, nn.Linear) and not name.endswith("modulation"):
            total += layer.in_features * layer.out_features
        elif isinstance(layer, nn.Conv1d):
            total += layer.in_channels * layer.out_channels * layer.kernel_size[0] // layer.groups
    return total


def _time_waves(time: Tensor) -> Tensor:
    exponents = torch.linspace(0, -1, _TIME_FREQUENCIES, device=time.device)
    angles = _TIME_SCALE * time[:, None] * LONGEST_WAVELENGTH**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def normalised(x: Tensor) -> Tensor:
    """Give each row a mean of 0 and a variance of 1."""
    return functional.layer_norm(x, (int(x.shape[1]),), eps=1e-6)


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Normalise each row, and then scale and shift it."""
    return torch.addcmul(shift, normalised(x), scale)


def _feed_forward(config: FlowConfig) -> nn.Module:
    inner = config.width * config.feed_forward_factor
    activation = nn.SiLU() if config.activation == "silu" else nn.GELU("tanh")
    return nn.Sequential(
        nn.Linear(config.width, inner), activation, nn.Dropout(config.dropout), nn.Linear(inner, config.width)
    )


def _rms_norm(config: FlowConfig) -> nn.Module:
    return nn.RMSNorm(config.width, eps=1e-7)


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Set a layer's weights and bias to zero, and return it."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
