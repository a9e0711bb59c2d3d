"""Exports a trained flow model as the three files that f5-tts loads."""

import shutil
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from tts_ds.errors import UserError
from tts_ds.inference.bundle import check_free, new_folder
from tts_ds.inference.f5 import settings, vocabulary
from tts_ds.inference.f5.names import FREQUENCIES, TEXT_TABLE, their_name, their_shape
from tts_ds.inference.f5.weights import PREFIX
from tts_ds.inference.loading import open_model
from tts_ds.models import parse_model
from tts_ds.models.flow import Flow
from tts_ds.nn.attention import LONGEST_WAVELENGTH
from tts_ds.nn.tokens import BLANK
from tts_ds.text import spoken
from tts_ds.utils.console import log

WEIGHTS_FILE = "model.safetensors"


def export_f5(source: str | Path, folder: Path) -> None:
    """Write a flow model's weights, vocab.txt and config.yaml for f5-tts into a new or empty folder."""
    check_free(folder)
    trained = open_model(source)
    family, config = parse_model(trained.recipe.model)
    if family is not Flow:
        raise UserError(f"{source} is of the family {trained.recipe.model['family']}. f5-tts runs only flow models.")
    described = settings.their_config(config, trained.setup.mel)
    tokenizer = trained.tokenizer
    ids = vocabulary.exported_ids(tokenizer)

    weights = {}
    parameters = {name: weight for name, weight in trained.model().named_parameters() if not name.startswith("aid.")}
    # Without its tags and its quality, it is the published network.
    has_tags = parameters.pop("text.language.weight", None) is not None
    parameters.pop("quality.weight", None)
    for name, parameter in parameters.items():
        theirs = their_name(name, config)
        weights[theirs] = parameter.detach().view(their_shape(theirs, tuple(parameter.shape)))
    weights[TEXT_TABLE] = weights[TEXT_TABLE][[BLANK, *(token + 1 for token in ids)]]
    head_width = config.width // config.heads
    weights[FREQUENCIES] = 1 / LONGEST_WAVELENGTH ** (torch.arange(0, head_width, 2) / head_width)
    # f5-tts's trainer wants these two of its average as well.
    state = {"initted": torch.tensor(True), "step": torch.tensor(trained.update or 0)}
    with new_folder(folder, last=WEIGHTS_FILE) as staged:
        lines = vocabulary.vocabulary_text([tokenizer.symbols[token] for token in ids])
        (staged / vocabulary.FILE).write_bytes(lines.encode())
        (staged / settings.FILE).write_text(yaml.safe_dump(described, sort_keys=False), encoding="utf-8")
        save_file(state | {PREFIX + name: tensor for name, tensor in weights.items()}, staged / WEIGHTS_FILE)
        shutil.copymode(staged / settings.FILE, staged / WEIGHTS_FILE)  # safetensors ignores the umask
    if has_tags:
        log.warning("f5-tts takes no language, so the export speaks as this model does without one.")
    if tokenizer.front_end.normalizer != spoken.NONE:
        log.warning("f5-tts does not normalise texts. Give it what `tts-ds tokenize` shows as normalized.")
    if tokenizer.voice:
        log.warning("The model reads phonemes, and f5-tts does not make them. Give it texts in IPA.")
    if not tokenizer.is_from_f5:
        log.warning(
            "The model learned texts that start with a space, and f5-tts adds none. Start the prompt's text with one."
        )
