"""Attention on a CPU, one packed clip at a time. It is one operator, so it compiles to one graph for every batch."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tts_ds.nn.packing import Packing
from tts_ds.utils.torch_private import cpu_flash_attention, cpu_flash_attention_backward

# Clips of up to this many rows are computed in fp32. On them, the half-precision kernels take several times as long.
_LONGEST_IN_FP32 = 256


def attend_clip_by_clip(query: Tensor, key: Tensor, value: Tensor, packing: Packing, is_causal: bool) -> Tensor:
    """Compute attention for one packed clip after another, with no padding and no mask, as suits a CPU."""
    return torch.ops.tts_ds.attend_clips(query, key, value, packing.offsets, is_causal)[0]


def _forward(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, is_causal: bool) -> tuple[Tensor, Tensor]:
    attended, log_sums = _joined(
        [cpu_flash_attention(*clip, 0.0, is_causal) for clip in _clips(offsets, query, key, value)]
    )
    return attended.to(query.dtype), log_sums


def _backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attended: Tensor,
    log_sums: Tensor,
    offsets: Tensor,
    is_causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    clips = _clips(offsets, gradient, query, key, value, attended, log_sums)
    found = _joined([cpu_flash_attention_backward(*clip, 0.0, is_causal) for clip in clips])
    of_query, of_key, of_value = (result.to(query.dtype) for result in found)
    return of_query, of_key, of_value


def _clips(offsets: Tensor, *packed: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split tensors of (rows, heads, ...) into each clip's (1, heads, length, ...), as the kernel takes them."""
    lengths = [stop - start for start, stop in itertools.pairwise(offsets.tolist())]
    if max(lengths) <= _LONGEST_IN_FP32:
        packed = tuple(x.float() for x in packed)
    dense = (x if x.stride(-1) == 1 else x.contiguous() for x in packed)
    return zip(*(x.transpose(0, 1)[None].split_with_sizes(lengths, 2) for x in dense), strict=True)


def _joined(clips: list[tuple[Tensor, ...]]) -> list[Tensor]:
    """Join the kernel's results for each clip into packed tensors of (rows, heads, ...)."""
    return [torch.cat([x.transpose(1, 2) for x in results], 1)[0].contiguous() for results in zip(*clips, strict=True)]


def _register(name: str, function: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    # `torch.library.custom_op` would make synthesis wait seconds for the import of torch's compiler.
    torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(name, "cpu", function)
    torch.library.register_fake(name, shapes)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *packed, offsets, ctx.is_causal = inputs
    ctx.save_for_backward(*packed, *output, offsets)


def _gradients(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *torch.ops.tts_ds.attend_clips_backward(gradient, *ctx.saved_tensors, ctx.is_causal), None, None


_register("tts_ds::attend_clips", _forward, lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape[:2]).float()))
_register("tts_ds::attend_clips_backward", _backward, lambda x, *_: tuple(x.new_empty(x.shape) for _ in range(3)))
torch.library.register_autograd("tts_ds::attend_clips", _gradients, setup_context=_save)
