"""Every attention kernel against the formula written out."""

from contextlib import suppress

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.backends.cuda import cudnn_sdp_enabled as is_cudnn_on
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tts_ds.nn import varlen as our_varlen
from tts_ds.nn.attention import (
    AttentionContext,
    SelfAttention,
    attend_batched,
    attend_clip_by_clip,
    attend_padded,
    attend_variable_length,
    fastest_kernel,
)
from tts_ds.nn.packing import Packing
from tts_ds.nn.projections import join_projections

CPU = torch.device("cpu")
# On both sides of the edges of the kernels' tiles.
LENGTHS = torch.tensor([5, 1, 64, 65, 2, 23, 259])
KERNELS = [attend_padded, attend_clip_by_clip]


def inputs_of(head_width, device=CPU):
    shape = (3, int(LENGTHS.sum()), 2, head_width)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()


def written_out(query, key, value, packing, is_causal):
    scores = torch.einsum("qhw,khw->hqk", query.double(), key.double()) / query.shape[-1] ** 0.5
    is_seen = packing.clip[:, None] == packing.clip
    scores = scores.masked_fill(~(is_seen.tril() if is_causal else is_seen), -torch.inf)
    return torch.einsum("hqk,khw->qhw", scores.softmax(-1), value.double())


def check(kernel, inputs, dtype=torch.float32, tolerance=2e-5, sharpness=1, is_causal=False):
    packing, (query, key, value) = Packing(LENGTHS, inputs.device), inputs.to(dtype)
    results = [attend(query * sharpness, key, value, packing, is_causal).float() for attend in (kernel, written_out)]
    weights = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(1)).to(inputs.device)
    assert_close(*results, rtol=tolerance, atol=tolerance)
    gradients = [torch.autograd.grad(result, inputs, weights, retain_graph=True) for result in results]
    assert_close(*gradients, rtol=tolerance, atol=tolerance * sharpness)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("head_width", [10, 64])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_and_its_gradient_stay_within_each_clip(kernel, head_width, is_causal):
    check(kernel, inputs_of(head_width), is_causal=is_causal)


def test_the_cpus_kernel_takes_narrow_heads_sharp_scores_and_bf16():
    kernel = fastest_kernel(CPU, torch.float32, 64)
    check(kernel, inputs_of(16))
    check(kernel, inputs_of(64), tolerance=2e-4, sharpness=60)
    check(kernel, inputs_of(64), torch.bfloat16, tolerance=0.03)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("spoiled", range(3))
def test_a_nan_shows_in_its_own_clip_alone(kernel, spoiled):
    packing, inputs = Packing(LENGTHS, CPU), inputs_of(16).detach()
    inputs[spoiled, 100] = torch.nan
    is_finite = [bool(clip.isfinite().all()) for clip in packing.split(kernel(*inputs, packing, False))]
    assert is_finite == [True, True, True, False, True, True, True]


def test_the_batched_call_cannot_choose_cudnn(monkeypatch):
    """A tripwire on torch's switch for cuDNN. Drop it once a run on a GPU has shown which kernel is used."""
    allowed = []
    monkeypatch.setattr(functional, "scaled_dot_product_attention", lambda *_, **__: allowed.append(is_cudnn_on()))
    attend_batched(*inputs_of(16), None)
    assert (allowed, is_cudnn_on()) == ([False], True)


def kernels_called(varlen):
    """Return the kernels that torch's variable-length attention calls, on tensors that claim to be on a GPU."""
    called = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), named=None):
            if "attention" in (name := operator.overloadpacket.__name__):
                called.append(name)
                raise StopIteration
            return operator(*arguments, **named or {})

    with FakeTensorMode():
        rows, offsets = torch.empty(512, 2, 64, dtype=torch.bfloat16, device="cuda"), torch.empty(2, device="cuda")
        with Spy(), suppress(StopIteration):
            varlen._varlen_attn._init_fn(rows, rows, rows, offsets, offsets, 512, 512, window_size=[-1, -1])
    return called


@pytest.mark.slow
def test_a_hopper_gpu_stays_on_the_flash_kernel(monkeypatch):
    """A tripwire on private parts of torch, which an upgrade may trip. Drop it once a Hopper GPU has run."""
    from torch.nn.attention import varlen

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 92400)
    assert fastest_kernel(torch.device("cuda"), torch.bfloat16, 64) is attend_variable_length
    assert kernels_called(varlen) == ["_flash_attention_forward"]
    # Without our switch it would be cuDNN's, so this test can tell the two apart.
    with our_varlen.cudnn_attention():
        assert kernels_called(varlen) == ["_cudnn_attention_forward"]


def test_positions_start_again_in_each_clip():
    query, key, value = inputs_of(16).detach()
    packed = AttentionContext(Packing(LENGTHS, CPU), query.flatten(1), heads=2).attend(query, key, value)
    alone = AttentionContext(Packing(LENGTHS[-1:], CPU), query.flatten(1), heads=2)
    assert torch.equal(packed[-259:], alone.attend(query[-259:], key[-259:], value[-259:]))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_and_its_gradient_on_a_gpu(dtype, is_causal, gpu_device):
    inputs = inputs_of(64, gpu_device)
    kernel = fastest_kernel(inputs.device, dtype, 64, is_causal)
    if inputs.is_cuda and dtype != torch.float32 and torch.cuda.get_device_capability() >= (8, 0):
        assert kernel is attend_variable_length
    check(kernel, inputs, dtype, tolerance=0.05, is_causal=is_causal)


def test_joined_projections_give_the_same_outputs_and_gradients_in_one_product():
    torch.manual_seed(0)
    layer, x = SelfAttention(16, 2), torch.randn(int(LENGTHS.sum()), 16)
    context = AttentionContext(Packing(LENGTHS, CPU), x, heads=2)

    def run():
        with torch.profiler.profile() as profile:
            output = layer(x, context)
        products = sum(event.name == "aten::addmm" for event in profile.events())
        return products, [output, *torch.autograd.grad(output.square().sum(), list(layer.parameters()))]

    products_apart, apart = run()
    join_projections(layer)
    products_joined, joined = run()
    assert (products_apart, products_joined) == (4, 2)
    assert_close(joined, apart, rtol=1e-4, atol=1e-4)


def test_a_joined_projections_output_can_be_changed_in_place():
    layer, x = SelfAttention(16, 2), torch.randn(5, 16)

    def gradients():
        clamped = [projection(x).clamp_(-0.3, 0.3) for projection in (layer.query, layer.key, layer.value)]
        return torch.autograd.grad(torch.stack(clamped).prod(0).sum(), [layer.query.weight, layer.value.weight])

    apart = gradients()
    join_projections(layer)
    assert_close(gradients(), apart)
