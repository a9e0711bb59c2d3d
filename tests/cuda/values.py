"""Gives the mock values. Each CUDA operator runs for its checks and its outputs' layout, and then on the CPU."""

import re
from functools import cache, partial

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.cuda import library
from tests.cuda.operators import computed_on_the_cpu
from tts_ds.nn import durations

aten = torch.ops.aten
CPU = torch.device("cpu")
_WITHOUT_VALUES = re.compile("empty|record_stream|pin|_unsafe_view|set_$|is_|sdp_choice")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# While a graph is captured, the list that takes the arithmetic in the place of its being done.
_captured_work: list | None = None


def installed() -> TorchDispatchMode:
    """Patch what does not pass through the dispatcher, and return the mode for all that does."""
    _replay_graphs_on_the_cpu()
    _search_alignments_on_the_cpu()
    _do_without_cudnn_sequences()
    return WithValues()


class WithValues(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named = named or {}
        if not any(map(_is_on_the_device, _leaves((arguments, named)))):
            return operator(*arguments, **named)
        if _is_composite(operator):
            # In inference mode these arrive whole, and `reshape` or `to` may copy.
            with self:
                return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **named)
        if _has_no_values(operator):
            return operator(*arguments, **named)
        if operator.namespace == "c10d":
            return _collective(operator, arguments, named)
        if _is_sized_by_values(operator, arguments, named):
            return _sized_by_values(operator, arguments, named)

        with library.device_memory_untouched():
            result = operator(*arguments, **named)
        if torch.Tag.data_dependent_output not in operator.tags:
            work = partial(_compute, operator, *_mapped(on_the_host, (arguments, named, result)))
            if _captured_work is None:
                work()
            else:
                _captured_work.append(work)
        return result


def on_the_host(value):
    """Return a CPU tensor at a device tensor's address. It does not keep that memory from being reused."""
    if isinstance(value, torch.device):
        return CPU
    if isinstance(value, torch.Generator):
        return None
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype)
    memory = value.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    alias = torch.empty(0, dtype=value.dtype).set_(storage, value.storage_offset(), value.shape, value.stride())
    return alias.conj() if value.is_conj() else alias


def _leaves(value):
    """Return all that is in nested lists, tuples and dicts. torch's own function would double the mock's time."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return [value]
    found = []
    for item in value:
        if isinstance(item, list | tuple | dict):
            found += _leaves(item)
        else:
            found.append(item)
    return found


def _mapped(function, value):
    if isinstance(value, dict):
        return {name: _mapped(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def _compute(operator, arguments, named, result):
    if operator._schema.is_mutable:
        operator(*arguments, **named)
        return
    computed = computed_on_the_cpu(operator, *_mapped(_widened, (arguments, named)))
    for target, values in zip(_leaves(result), _leaves(computed), strict=False):
        if isinstance(target, torch.Tensor) and values is not None and target.numel():
            target.copy_(values.reshape(target.shape) if values.numel() == target.numel() else values)


def _widened(value):
    """A GPU's half-precision kernels compute in fp32 and round once, and the CPU lacks some of them."""
    if isinstance(value, torch.Tensor) and value.dtype in (torch.bfloat16, torch.float16):
        return value.float()
    return value


def _is_on_the_device(value):
    if isinstance(value, torch.Tensor):
        return value.is_cuda
    return isinstance(value, torch.device) and value.type == "cuda"


@cache
def _is_composite(operator):
    keys = torch._C.DispatchKey
    return (
        torch._C._dispatch_has_kernel(operator.name())
        and operator.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
        and not operator.has_kernel_for_dispatch_key(keys.CUDA)
    )


@cache
def _has_no_values(operator):
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return is_view or bool(_WITHOUT_VALUES.search(operator._schema.name))


def _collective(operator, arguments, named):
    result = operator(*_mapped(on_the_host, arguments), **named)
    work = result[-1] if isinstance(result, tuple) else result
    work.wait()
    return result


def _is_sized_by_values(operator, arguments, named):
    if operator.overloadpacket in _INDEXING:
        has_mask = any(index is not None and index.dtype == torch.bool and index.is_cuda for index in arguments[1])
        fills_with_a_number = len(arguments) > 2 and arguments[2].is_cpu
        return has_mask and not fills_with_a_number
    if operator.overloadpacket in (aten.equal, aten.isin):
        return True
    return torch.Tag.dynamic_output_shape in operator.tags and named.get("output_size") is None


def _sized_by_values(operator, arguments, named):
    """Compute on the CPU alone, as the CUDA operator would size its output by counts that no kernel has made."""
    torch.cuda.current_stream().synchronize()
    result = operator(*_mapped(on_the_host, arguments), **_mapped(on_the_host, named))
    if operator._schema.is_mutable:
        return arguments[0]
    return _mapped(lambda value: value.cuda() if isinstance(value, torch.Tensor) else value, result)


def _replay_graphs_on_the_cpu():
    """As on a GPU, a capture computes nothing, and a replay reads and writes the addresses that it saw."""
    graph_class = torch.cuda.CUDAGraph
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

    def capture_begin(graph, *arguments, **named):
        global _captured_work
        begin(graph, *arguments, **named)
        _captured_work = graph.work = []

    def capture_end(graph):
        global _captured_work
        _captured_work = None
        end(graph)

    def replay_with_values(graph):
        replay(graph)
        with _disable_current_modes(), torch.no_grad():
            for work in graph.work:
                work()

    graph_class.capture_begin, graph_class.capture_end, graph_class.replay = (
        capture_begin,
        capture_end,
        replay_with_values,
    )


def _search_alignments_on_the_cpu():
    by_kernel = durations._search_by_kernel

    def search(scores, token_lengths, frame_lengths):
        # Triton's kernel is compiled and launched, to no effect.
        found = by_kernel(scores, token_lengths, frame_lengths)
        with _disable_current_modes():
            on_the_host(found).copy_(durations._search_on_host(on_the_host(scores), token_lengths, frame_lengths))
        return found

    durations._search_by_kernel = search


def _do_without_cudnn_sequences():
    """cuDNN's recurrent layers are replaced by torch's own CUDA cells. Its attention must never be chosen."""
    lstm, attend = torch._VF.lstm, functional.scaled_dot_product_attention

    def lstm_without_cudnn(*arguments):
        with torch.backends.cudnn.flags(enabled=False):
            return lstm(*arguments)

    def attend_without_cudnn(query, *arguments, **named):
        if query.is_cuda and torch._fused_sdp_choice(query, *arguments, **named) == int(SDPBackend.CUDNN_ATTENTION):
            raise AssertionError(f"cuDNN's attention would make a plan for the shape {list(query.shape)}")
        return attend(query, *arguments, **named)

    torch._VF.lstm = lstm_without_cudnn
    torch.nn.RNNBase.flatten_parameters = lambda self: None
    functional.scaled_dot_product_attention = attend_without_cudnn
