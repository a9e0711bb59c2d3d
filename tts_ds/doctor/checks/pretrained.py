"""Checks that the vocoder and the speech recogniser of a recipe are available on this machine."""

from functools import partial

from huggingface_hub import try_to_load_from_cache

from tts_ds.audio.vocoders.neural import OtherMelsError
from tts_ds.contract import needs_vocoder
from tts_ds.doctor.results import Findings
from tts_ds.errors import UserError
from tts_ds.evaluation.models import named
from tts_ds.inference.vocoders import load_vocoder
from tts_ds.train.start.context import TrainingContext
from tts_ds.utils.files import user_path
from tts_ds.utils.imports import require_extra
from tts_ds.utils.pretrained import Pretrained, cache_first, is_hub_name

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def check_vocoder(findings: Findings, context: TrainingContext) -> None:
    """Load the vocoder. Its absence is a problem only where the run would stop for it."""
    family, recipe = context.model_class, context.recipe
    if not needs_vocoder(family, context.setup):
        return
    try:
        load_vocoder(recipe.vocoder.name, context.setup.mel, may_run_code=False)
    except UserError as error:
        if recipe.vocoder.name and (recipe.eval.every or isinstance(error, OtherMelsError)):
            findings.problem("recipe", str(error))
        else:
            findings.warn("recipe", f"The run can train, but its vocoder is missing. {error}")


def check_recogniser(findings: Findings, context: TrainingContext) -> None:
    """Look for the evaluation's recogniser without fetching it, as it may weigh gigabytes."""
    recipe = context.recipe
    name = named(recipe.eval.asr)
    if not (recipe.eval.every and name):
        return
    is_asked_for = "eval.asr" in recipe.given.written or "eval.asr" in recipe.given.typed
    try:
        if is_hub_name(name) and not user_path(name).exists() and not _is_cached(name):
            require_extra("transformers", "eval", "eval.asr")
            findings.warn(
                "recipe",
                f"The recogniser {name} has not been fetched, and the run needs it to judge by words. "
                f"Run `hf download {name}` where the hub can be reached, or name another as eval.asr.",
            )
        else:
            with cache_first():
                Pretrained(name, "eval.asr", "a Whisper or CTC model").part("AutoConfig")
    except UserError as error:
        tell = findings.problem if is_asked_for else findings.warn
        tell("recipe", str(error))


def _is_cached(name: str) -> bool:
    return any(isinstance(path, str) for path in map(partial(try_to_load_from_cache, name), _WEIGHTS))
