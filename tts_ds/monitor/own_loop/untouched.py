"""Calling the model of a user's own training loop without leaving a trace on its training."""

import gc
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


@contextmanager
def untouched() -> Iterator[None]:
    """Run a block without gradients, and then undo its side effects on training.

    This restores the global random generators, each module's mode, and the statistics of batch norms.
    """
    # The monitor is given a function and not a model, so it takes every module that there is.
    modules = [found for found in gc.get_objects() if issubclass(type(found), nn.Module) and "training" in vars(found)]
    modes = [module.training for module in modules]
    statistics = [
        (buffer, buffer.clone())
        for module in modules
        for name in _STATISTICS
        if (buffer := module._buffers.get(name) if module.training else None) is not None
        and not nn.parameter.is_lazy(buffer)
    ]
    states = random.getstate(), np.random.get_state()
    # A generator's state is read without making a context on its device.
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=devices, device_type="cuda"), torch.no_grad():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode
        for buffer, before in statistics:
            buffer.data.copy_(before)
