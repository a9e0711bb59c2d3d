"""Packed layers against torch's own, run on one clip at a time."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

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


@pytest.mark.parametrize(("width", "kernel", "groups"), [(8, 1, 1), (8, 3, 1), (8, 7, 8), (8, 31, 2), (36, 31, 3)])
def test_a_convolution_and_its_gradients_stop_at_each_clips_ends(width, kernel, groups):
    packing, x, conv = Packing(LENGTHS, CPU), noise(20, width).requires_grad_(), PackedConv(width, kernel, groups)
    alone = [
        functional.conv1d(clip.T, conv.weight, conv.bias, padding="same", groups=groups).T for clip in packing.split(x)
    ]
    results = conv(x, packing), torch.cat(alone)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result, [x, *conv.parameters()], x.flip(0)) for result in results))


def test_tokens_get_edges_and_filler():
    tokens = Tokens.of_texts([(0, 1, 2), (), (4,)], CPU)
    assert tokens.with_edges().ids.tolist() == [0, 1, 2, 3, 0, 0, 0, 0, 5, 0]
    assert tokens.filled_to(Packing(torch.tensor([2, 1, 3]), CPU)).tolist() == [1, 2, 0, 5, 0, 0]
