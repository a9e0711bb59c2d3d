"""Loads a transformers model from a folder or the Hugging Face hub, without running any code that comes with it."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tts_ds.errors import UserError
from tts_ds.utils.files import user_path
from tts_ds.utils.imports import import_extra

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# Weights that only training uses, and that published checkpoints leave out.
SPARE_WEIGHTS = ("masked_spec_embed", "objective.weight", "classifier.weight", "classifier.bias")
_CACHE_FIRST = ContextVar("cache first", default=False)


@contextmanager
def cache_first() -> Iterator[None]:
    """Load models from the local cache within this context, and ask the hub only for what the cache lacks."""
    earlier = _CACHE_FIRST.set(True)
    try:
        yield
    finally:
        _CACHE_FIRST.reset(earlier)


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and ".." not in name


@dataclass(frozen=True)
class Pretrained:
    """A transformers model that the user has named, which loads with errors that say how to fix the name."""

    name: str
    # The flag or recipe key that named the model.
    setting: str
    # What that setting should name, as in "a Whisper or CTC model".
    wanted: str
    # The extra that the model needs, a package of that extra, and advice for doing without the model.
    extra: str = "eval"
    also_needs: str = "jiwer"
    way_round: str = (
        "The distances from the recordings need neither a recogniser nor a speaker model: set those to none."
    )

    def part(self, loader: str, **options: Any) -> Any:
        """Load one component of a pretrained model with the transformers class `loader`, such as AutoConfig."""
        location, transformers = self._location(), self._transformers()
        with self.explaining():
            load = getattr(transformers, loader).from_pretrained
            if _CACHE_FIRST.get():
                with suppress(OSError):
                    return load(location, trust_remote_code=False, local_files_only=True, **options)
            return load(location, trust_remote_code=False, **options)

    def model(self, loader: str, **options: Any) -> Any:
        """Load the model with the class that `loader` names, frozen. One that lacks weights is refused."""
        model, loaded = self.part(loader, output_loading_info=True, **options)
        # They would be filled at random, and the figures would mean nothing.
        if missing := sorted(name for name in loaded["missing_keys"] if not name.endswith(SPARE_WEIGHTS)):
            raise self.refusal(f"lacks {len(missing)} weights that this needs, such as {missing[0]}")
        return model.eval().requires_grad_(False)

    def file(self, name: str) -> Path | None:
        """Return the path of one of the model's files, or None if it has no file of that name."""
        with self.explaining():
            fetch = partial(self._transformers().utils.cached_file, self._location(), name)
            if _CACHE_FIRST.get():
                with suppress(OSError):
                    return Path(fetch(local_files_only=True))
            found = fetch(_raise_exceptions_for_missing_entries=False)
        return Path(found) if found else None

    def commit(self) -> str:
        """Return the model's commit on the hub, or an empty string for a local folder."""
        config = None if user_path(self.name).is_dir() else self.file("config.json")
        return config.parent.name if config else ""

    def refusal(self, problem: str) -> UserError:
        """Return the error for a model that has some problem, with what to give instead."""
        return UserError(f"{self.setting} is {self.name!r}, which {problem}. Give {self.wanted}.")

    def misfit(self, keys: Sequence[str]) -> UserError:
        """Return the error for a model whose shape differs from the recipe's, with the keys that would fit it."""
        return UserError(f"{self.setting} is {self.name!r}, which has another shape. Add {' '.join(keys)}.")

    def _location(self) -> str:
        if (folder := user_path(self.name)).is_dir():
            return str(folder)
        if folder.exists() or not is_hub_name(self.name):
            raise self.refusal("is neither a folder nor a name on the hub")
        return self.name

    def _transformers(self) -> Any:
        try:
            import_extra(self.also_needs, self.extra, self.setting)
            transformers = import_extra("transformers", self.extra, self.setting)
        except UserError as error:
            raise UserError(f"{error} {self.way_round}".strip()) from error
        transformers.logging.set_verbosity_error()
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        return transformers

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn any exception within this context into a UserError that names the model and the cause."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            # The hub's client, the parsers and each model raise errors of their own.
            cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
            raise self.refusal(f"cannot be loaded ({type(error).__name__}: {cause})") from error
