"""Functions that build a transformers decoder without its head, and run it on packed clips or step by step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.models.lm.architecture import transformers
from tts_ds.nn.attention import Kernel, attend_padded, attend_variable_length, fastest_kernel, without_cudnn
from tts_ds.nn.packing import Packing
from tts_ds.nn.stacks import stack
from tts_ds.utils.buckets import with_rows

_PACKED = "tts_ds_packed"
# With any of these, attention is more than our kernels compute.
_SPECIAL_ATTENTION = ("attn_logit_softcapping", "kv_lora_rank", "attention_chunk_size", "alibi")


def build(config: Any, will_be_loaded: bool) -> Any:
    """Build a backbone from its configuration.

    Random values for billions of weights take minutes, so those that `will_be_loaded` get zeros.
    """
    from transformers.initialization import no_init_weights

    with no_init_weights() if will_be_loaded else nullcontext():
        backbone = transformers().AutoModel.from_config(config, dtype=torch.float32)
    if will_be_loaded:
        for weight in backbone.parameters():
            nn.init.zeros_(weight)
        nn.init.normal_(backbone.get_input_embeddings().weight, std=0.02)
    if can_pack(backbone):
        transformers().AttentionInterface.register(_PACKED, _attend_packed)
        backbone.config._attn_implementation = _PACKED
    return backbone


def can_pack(backbone: Any) -> bool:
    """Return True if a backbone mixes its rows only by plain causal attention, so that clips can be packed."""
    config = backbone.config
    kinds = getattr(config, "layer_types", None) or [
        "other" if getattr(config, "sliding_window", 0) else "full_attention"
    ]
    return (
        backbone.is_backend_compatible()
        and set(kinds) == {"full_attention"}
        and not any(getattr(config, key, None) for key in _SPECIAL_ATTENTION)
        and not any(isinstance(module, nn.Conv1d) for module in backbone.modules())
    )


def layers_of(backbone: nn.Module) -> Sequence[nn.Module]:
    """Return a backbone's transformer layers, which are taken to be its largest `ModuleList`."""
    return list(max((module for module in backbone.modules() if isinstance(module, nn.ModuleList)), key=_size))


def hidden_states(backbone: Any, x: Tensor, packing: Packing) -> Tensor:
    """Run a backbone on packed (rows, width) embeddings, and return its last hidden states. No clip sees another."""
    given, x = x.dtype, x.to(_layers_dtype(backbone))
    if backbone.config._attn_implementation == _PACKED:
        return _packed_hidden_states(backbone, packing, x).to(given)
    with without_cudnn():
        # The padding comes last, where no causal row looks.
        padded = backbone(inputs_embeds=packing.pad(x), use_cache=False).last_hidden_state
    return packing.pack(padded).to(given)


@stack()
def _packed_hidden_states(backbone: Any, packing: Packing, x: Tensor) -> Tensor:
    rows, config = packing.rows, backbone.config
    if x.is_cuda:
        packing = packing.bucketed()
        x = with_rows(x, packing.rows)
    kernel = fastest_kernel(x.device, x.dtype, head_width(config), is_causal=True)
    # Made on first use inside a compiled block, these would break the graph there.
    if kernel is attend_variable_length:
        _ = packing.bound_offsets
    elif kernel is attend_padded:
        _ = packing.is_real
    positions = packing.position.clamp_max(most_positions(config) - 1)[None]
    given = {"use_cache": False, "clips": packing, "clip_kernel": kernel}
    return backbone(inputs_embeds=x[None], position_ids=positions, **given).last_hidden_state[0, :rows]


def head_width(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // getattr(config, "num_attention_heads", 1)


def embedding_scale(backbone: Any) -> float:
    """Return the factor by which a backbone's token table scales its rows. It is 1 except in models like Gemma."""
    return float(getattr(backbone.get_input_embeddings(), "scalar_embed_scale", 1))


def most_positions(config: Any) -> int:
    """Return the longest sequence that a backbone's configuration allows."""
    return getattr(config, "max_position_embeddings", None) or 1 << 20


class Decoder:
    """A backbone that is run one step at a time from a key-value cache.

    Clips are padded on the left and masked, as in transformers' `generate`. `hidden` is each clip's latest output.
    """

    def __init__(self, backbone: Any, beginnings: Tensor, packing: Packing) -> None:
        self._backbone, self._dtype = backbone, _layers_dtype(backbone)
        self._cache: dict[str, Any] = {}
        self._is_real = packing.is_real.flip(1)
        padded = beginnings.new_zeros(packing.clips, packing.longest, beginnings.shape[1])
        padded[self._is_real] = beginnings
        self.hidden = self._run(padded)

    def step(self, x: Tensor) -> None:
        """Feed the backbone each clip's next row, as (clips, width), and update `hidden`."""
        self._is_real = nn.functional.pad(self._is_real, (0, 1), value=True)
        self.hidden = self._run(x[:, None])

    def _run(self, x: Tensor) -> Tensor:
        positions = (self._is_real.cumsum(1) - 1).clamp(0, most_positions(self._backbone.config) - 1)[:, -x.shape[1] :]
        given = {"attention_mask": self._is_real.long(), "position_ids": positions, "use_cache": True}
        with _stock_attention(self._backbone.config), without_cudnn():
            output = self._backbone(inputs_embeds=x.to(self._dtype), **given, **self._cache)
        # Its name differs between kinds of model, and between releases.
        self._cache = {name: value for name, value in output.items() if name != "last_hidden_state"}
        return output.last_hidden_state[:, -1].to(x.dtype)


@contextmanager
def _stock_attention(config: Any) -> Iterator[None]:
    """Switch a backbone from our packed attention to transformers' own, for the length of the block."""
    chosen = config._attn_implementation
    config._attn_implementation = "sdpa" if chosen == _PACKED else chosen
    try:
        yield
    finally:
        config._attn_implementation = chosen


def _attend_packed(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None,
    *, clips: Packing, clip_kernel: Kernel, scaling: float | None = None, **_: Any,
) -> tuple[Tensor, None]:  # fmt: skip
    """Compute causal attention within each packed clip, in the form that transformers calls.

    The inputs are (1, heads, rows, head_width), and the output is (1, rows, heads, head_width). `clips` has no default,
    so that a call without it fails and never mixes clips.
    """
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    groups = query.shape[1] // key.shape[1]
    if groups > 1 and clip_kernel is not attend_variable_length:
        key, value = (x[:, :, None].expand(-1, -1, groups, -1).flatten(1, 2) for x in (key, value))
    if scaling is not None and abs((factor := scaling * query.shape[2] ** 0.5) - 1) > 1e-6:
        query = query * factor
    return clip_kernel(query, key, value, clips, True)[None], None


def _layers_dtype(backbone: Any) -> torch.dtype:
    """Return the precision of all weights but the table of tokens, which stays in fp32 outside training."""
    table = backbone.get_input_embeddings().weight
    return next(weight.dtype for weight in backbone.parameters() if weight is not table)


def _size(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())
