"""Packed layers against torch's own, run on one clip at a time."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tts_ds.nn.attention import attend, attend_clip_by_clip, attend_padded
from tts_ds.nn.convolution import PackedConv
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

CPU = torch.device("cpu")
LENGTHS = torch.tensor([5, 1, 12, 2])


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_padding_and_packing_undo_each_other():
    packing, x = Packing(LENGTHS, CPU), noise(20, 3)
    assert torch.equal(packing.pad(x), torch.nn.utils.rnn.pad_sequence(list(packing.split(x)), batch_first=True))
    assert torch.equal(packing.pack(packing.pad(x)), x)
    assert_close(packing.mean(x), torch.stack([clip.mean(0) for clip in packing.split(x)]))


def test_gradients_of_a_spread_add_up_exactly_in_half_precision():
    per_clip = torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True)
    Packing(torch.tensor([1024]), CPU).spread(per_clip).sum().backward()
    assert per_clip.grad.tolist() == [[1024, 1024]]


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (7, 8), (31, 2)])
def test_a_convolution_stops_at_each_clips_ends(kernel, groups):
    packing, x, conv = Packing(LENGTHS, CPU), noise(20, 8), PackedConv(8, kernel, groups)
    alone = [
        functional.conv1d(clip.T, conv.weight, conv.bias, padding="same", groups=groups).T for clip in packing.split(x)
    ]
    assert_close(conv(x, packing), torch.cat(alone))


def attention_written_out(query, key, value, packing):
    scores = torch.einsum("qhw,khw->hqk", query, key) / query.shape[-1] ** 0.5
    scores = scores.masked_fill(packing.clip[:, None] != packing.clip, -torch.inf)
    return torch.einsum("hqk,khw->qhw", scores.softmax(-1), value)


@pytest.mark.parametrize("implementation", [attend_padded, attend_clip_by_clip])
def test_attention_stays_within_each_clip(implementation):
    packing, inputs = Packing(LENGTHS, CPU), noise(3, 20, 2, 8)
    assert_close(implementation(*inputs, packing), attention_written_out(*inputs, packing))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_attention_and_its_gradient_on_a_gpu(dtype):
    packing, inputs = Packing(LENGTHS, torch.device("cuda")), noise(3, 20, 2, 64).cuda().requires_grad_()
    results = attend(*inputs.to(dtype), packing).float(), attention_written_out(*inputs, packing)
    assert_close(*results, rtol=0.03, atol=0.03)
    assert_close(*(torch.autograd.grad(result.sum(), inputs) for result in results), rtol=0.05, atol=0.05)


def test_tokens_get_edges_and_filler():
    tokens = Tokens.of_texts([(0, 1, 2), (), (4,)], CPU)
    assert tokens.with_edges().ids.tolist() == [0, 1, 2, 3, 0, 0, 0, 0, 5, 0]
    assert tokens.filled_to(Packing(torch.tensor([2, 1, 3]), CPU)).tolist() == [1, 2, 0, 5, 0, 0]
