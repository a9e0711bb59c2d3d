"""CPU arithmetic for the operators that torch has only on CUDA."""

import re
from functools import cache

import torch
import torch._decomp

_ONLY_ON_CUDA = re.compile(
    "_varlen_attn|_scaled_dot_product|_thnn_fused_lstm_cell|half_to_float|_fused_rms_norm|cudnn_batch_norm|log_sigmoid"
)


def computed_on_the_cpu(operator, arguments, named):
    """Return an operator's results from CPU tensors, by its own CPU kernel where it has one."""
    if not _lacks_a_cpu_kernel(operator):
        return operator(*arguments, **named)
    name, declared = operator._schema.name, operator._schema.arguments
    given = {argument.name: argument.default_value for argument in declared}
    given |= {argument.name: value for argument, value in zip(declared, arguments, strict=False)} | named
    if "_varlen_attn" in name:
        return _variable_length_attention(given)
    if "_scaled_dot_product" in name:
        gradient = given.get("grad_out", given.get("grad_out_"))
        tensors = given["query"], given["key"], given["value"], gradient
        return _attention(*tensors, bias=given.get("attn_bias"), is_causal=given["is_causal"], scale=given["scale"])
    if "_thnn_fused_lstm_cell_backward" in name:
        return _lstm_cell_backward(given)
    if "_thnn_fused_lstm_cell" in name:
        return _lstm_cell(given)
    if "half_to_float" in given:
        # The CPU's softmax lacks this option, and its input is in fp32 already.
        return operator(*arguments[:-1], False)
    return torch._decomp.decomposition_table[operator](*arguments, **named)


@cache
def _lacks_a_cpu_kernel(operator):
    return bool(_ONLY_ON_CUDA.search(str(operator._schema)))


def _attention(query, key, value, gradient=None, *, bias=None, is_causal, scale):
    """Return the attention over (..., heads, length, width), or with `gradient` those of the inputs and the bias."""
    groups = query.shape[-3] // key.shape[-3]
    key, value = key.repeat_interleave(groups, -3), value.repeat_interleave(groups, -3)
    scale = scale or query.shape[-1] ** -0.5
    scores = query @ key.mT * scale
    if bias is not None:
        scores = scores + bias
    if is_causal:
        scores = scores.masked_fill(~torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf)
    weights = scores.softmax(-1).nan_to_num(0)
    if gradient is None:
        return (weights @ value,)

    def summed_over_groups(heads):
        return heads.unflatten(-3, (-1, groups)).sum(-3)

    of_weights = gradient @ value.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    of_key, of_value = summed_over_groups(of_scores.mT @ query * scale), summed_over_groups(weights.mT @ gradient)
    return of_scores @ key * scale, of_key, of_value, of_scores


def _variable_length_attention(given):
    lengths = given["cu_seq_q"].diff().tolist()
    assert sum(lengths) == len(given["query"]), "the offsets leave rows without a clip"
    assert max(lengths) <= given["max_q"], "a clip is longer than the kernel was told"
    names = [name for name in ("query", "key", "value", "grad_out") if name in given]
    clips = zip(*(given[name].transpose(0, 1).split(lengths, 1) for name in names), strict=True)
    results = [_attention(*clip, is_causal=given["is_causal"], scale=given["scale"])[:3] for clip in clips]
    return [torch.cat(pieces, 1).transpose(0, 1) for pieces in zip(*results, strict=True)]


def _lstm_cell(given):
    gates = given["input_gates"] + given["hidden_gates"]
    if given["input_bias"] is not None:
        gates = gates + given["input_bias"] + given["hidden_bias"]
    admit, keep, candidate, emit = gates.chunk(4, 1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    cell = keep * given["cx"] + admit * candidate
    return emit * cell.tanh(), cell, torch.cat([admit, keep, candidate, emit], 1)


def _lstm_cell_backward(given):
    admit, keep, candidate, emit = given["workspace"].chunk(4, 1)
    squashed = given["cy"].tanh()
    of_hidden = torch.zeros_like(squashed) if given["grad_hy"] is None else given["grad_hy"]
    of_cell = of_hidden * emit * (1 - squashed**2)
    if given["grad_cy"] is not None:
        of_cell = of_cell + given["grad_cy"]
    gates = [
        of_cell * candidate * admit * (1 - admit),
        of_cell * given["cx"] * keep * (1 - keep),
        of_cell * admit * (1 - candidate**2),
        of_hidden * squashed * emit * (1 - emit),
    ]
    of_gates = torch.cat(gates, 1)
    return of_gates, of_cell * keep, of_gates.sum(0)
