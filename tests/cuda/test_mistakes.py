"""Mistakes that no CPU shows, planted in a real family. Each must fail on the CUDA path, the mock's included."""

import pytest
import torch
from torch.nn import functional

from tests.harness.ranks import GPU_TESTS_ON_CPU, TINY_FLOW
from tests.models.tiny import batch_of, clip_losses, tiny_model

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(GPU_TESTS_ON_CPU, reason="they pass on a CPU")]


def flash_attention_in_fp32(x):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return functional.scaled_dot_product_attention(*[x[None, None].float()] * 3)[0, 0].to(x.dtype)


def norm_with_fp32_weights(x):
    ones = torch.ones(x.shape[1], device=x.device)
    return functional.layer_norm(x, x.shape[1:], ones, ones)


# Each takes the (rows, width) output of a block, in bf16.
MISTAKES = {
    "a host tensor in a product": lambda x: x @ torch.eye(x.shape[1], dtype=x.dtype),
    "a host tensor in a sum": lambda x: x + torch.zeros(x.shape[1], dtype=x.dtype),
    "a host mask": lambda x: x.masked_fill(torch.zeros(x.shape, dtype=torch.bool), 0),
    "NumPy on a device tensor": lambda x: x * float(x.detach().float().numpy().any()),
    "a host generator": lambda x: x + torch.rand(1, dtype=x.dtype, device=x.device, generator=torch.Generator()),
    "a product of integers": lambda x: x + (x.long() @ x.long().T)[:, :1].sign(),
    "flash attention in fp32": flash_attention_in_fp32,
    "a norm with fp32 weights": norm_with_fp32_weights,
}


def train_with(mistake, device):
    model = tiny_model(TINY_FLOW, ["model.width=32"]).to(device, torch.bfloat16)
    model.blocks()[0].register_forward_hook(lambda block, inputs, output: mistake(output))
    loss = sum(values.sum() for values in clip_losses(model, batch_of(model, device=device)).values())
    loss.backward()
    return loss.item()


def test_without_a_mistake_the_loss_is_the_cpus():
    assert train_with(lambda x: x, "cuda") == pytest.approx(train_with(lambda x: x, "cpu"), rel=0.01)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_passes_on_the_cpu_and_fails_here(name):
    assert train_with(MISTAKES[name], "cpu") > 0
    with pytest.raises((RuntimeError, TypeError)):
        train_with(MISTAKES[name], "cuda")
