"""A pretrained module that a model uses and never trains."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.errors import UserError
from tts_ds.utils.pretrained import SPARE_WEIGHTS


class Frozen:
    """A wrapper for a pretrained module that is used but never trained.

    Keep it as an attribute, `self.encoder = Frozen(load, name)`, and call it as the module itself.

    It is no child, so it is never cast, sharded, optimized, averaged or saved. `load(*arguments)` runs once in a
    process, on first use. Gradients pass through it. Checkpoints and bundles hold only a hash of its weights.
    """

    def __init__(self, load: Callable[..., nn.Module], *arguments: Hashable) -> None:
        self._source = load, *arguments
        self.digest: str | None = None

    def __call__(self, first: Tensor, *arguments: Any, **named: Any) -> Any:
        """Run the wrapped module, on the device of the first argument."""
        module = self.module()
        if next(chain(module.parameters(), module.buffers()), first).device != first.device:
            module.to(first.device)
        return module(first, *arguments, **named)

    def module(self) -> nn.Module:
        """Load the module if need be, and return it. Raise UserError if its weights are not the expected ones."""
        module, digest = _loaded(*self._source)
        if self.digest not in (None, digest):
            name = next(iter(self._source[1:]), type(module).__name__)
            raise UserError(f"The pretrained {name} has other weights than the model was trained with. Restore them.")
        self.digest = digest
        return module

    @staticmethod
    def within(model: nn.Module) -> dict[str, "Frozen"]:
        """Return every `Frozen` attribute of a model and its submodules, by dotted name."""
        attributes = ((path, *item) for path, module in model.named_modules() for item in vars(module).items())
        return {f"{path}.{name}".lstrip("."): value for path, name, value in attributes if isinstance(value, Frozen)}


def digests_of(model: nn.Module) -> dict[str, str | None]:
    """Return the hash of each frozen module's weights, by name. It is None for one that was never loaded."""
    return {name: frozen.digest for name, frozen in Frozen.within(model).items()}


def expect_digests(model: nn.Module, digests: Mapping[str, str | None]) -> None:
    """Make a model's frozen modules refuse any weights but those with these hashes."""
    for name, frozen in Frozen.within(model).items():
        frozen.digest = digests.get(name)


@functools.lru_cache(maxsize=4)
def _loaded(load: Callable[..., nn.Module], *arguments: Hashable) -> tuple[nn.Module, str]:
    with torch.random.fork_rng(devices=[]):
        # Weights that the files lack are drawn at random, and must be the same on every rank and start.
        torch.default_generator.manual_seed(0)
        module = load(*arguments).eval().requires_grad_(False)
    return module, digest_of(module)


def digest_of(module: nn.Module) -> str:
    """Return the SHA-256 hash of a module's weights."""
    digest = hashlib.sha256()
    for name, weight in module.state_dict().items():
        if isinstance(weight, Tensor) and not name.endswith(SPARE_WEIGHTS):
            digest.update(weight.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
