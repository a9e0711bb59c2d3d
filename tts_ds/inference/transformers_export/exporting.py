"""Writes an `lm` for transformers. Its vocabulary is the text's tokens, control tokens, the codes, and end of speech.

FOLDER/
  config.json, generation_config.json, model.safetensors, tokenizer.json, tokenizer_config.json
  speech.json   format version, the codec, and which ids are what
  README.md     how to go from text to audio
  codec/        if the codec is not on the hub
"""

import copy
import json
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_ds.contract import LazyWeights
from tts_ds.errors import UserError
from tts_ds.inference import bundled_codec
from tts_ds.inference.bundle import CARD_FILE, checked_weights, new_folder
from tts_ds.inference.loading import StoredModel
from tts_ds.inference.transformers_export.card import card
from tts_ds.inference.transformers_export.older_readers import add_older_keys
from tts_ds.inference.transformers_export.tokenizer import END, code_token, language_token, stock_tokenizer
from tts_ds.models.lm import LM, architecture, backbone
from tts_ds.models.lm.layouts import Flat
from tts_ds.runs.checkpoint import persistent_buffers
from tts_ds.utils.tensor_file import write_tensors

FORMAT_VERSION = 1
SPEECH_FILE = "speech.json"
# What some decoders do to their logits, and our head does not.
_PLAIN_LOGITS = {"final_logit_softcapping": None, "logits_scaling": 1.0, "logit_scale": 1.0, "lm_head_multiplier": 1.0}


def export(trained: StoredModel, model: Any, folder: Path) -> None:
    """Write an lm as a transformers folder.

    `model` need hold no weights, as they are read from `trained` one by one.
    """
    if not isinstance(model, LM):
        family = trained.recipe.model["family"]
        raise UserError(
            f"{trained.path} is of the family {family}, and only lm has a class in transformers. Drop --format."
        )
    if not isinstance(model.layout, Flat):
        raise UserError(
            "The depth layout has no class in transformers. Drop --format, or train with model.layout=flat."
        )
    setup, layout, transformers = model.setup, model.layout, architecture.transformers()
    marks = ["<|tts_text|>", "<|tts_speech|>", *map(language_token, ("und", *setup.languages))]
    codes = [code_token(book, code) for book in range(layout.codebooks) for code in range(layout.size)]
    tokenizer = stock_tokenizer(trained.tokenizer, setup.vocabulary_size, [*marks, *codes, END])
    first_code = setup.vocabulary_size + len(marks)
    end = first_code + len(codes)
    config = architecture.parsed(setup.architecture, end + 1)
    config.update({key: value for key, value in _PLAIN_LOGITS.items() if hasattr(config, key)})
    config.update({"eos_token_id": end, "dtype": "float32"})
    with torch.device("meta"):
        stock = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config))
    config.architectures = [type(stock).__name__]
    weights = _stock_weights(model, model.without_adapters(checked_weights(trained.weights), model.config), stock)
    with new_folder(folder, last="config.json") as staged:
        codec = bundled_codec.portable(setup, staged).features[setup.target.stored_name]
        speech = {
            "version": FORMAT_VERSION, "codec": codec.extractor, "revision": codec.revision,
            "codebooks": layout.codebooks, "codebook_size": layout.size, "frame_rate": codec.frame_rate,
            "sample_rate": codec.sample_rate, "first_code": first_code, "end": end, "languages": setup.languages,
        }  # fmt: skip
        (staged / SPEECH_FILE).write_text(json.dumps(speech, indent=1) + "\n", encoding="utf-8")
        _write_weights(staged / "model.safetensors", stock, weights)
        config.save_pretrained(staged)
        _generation(model, first_code, end).save_pretrained(staged)
        tokenizer.save_pretrained(staged)
        add_older_keys(staged)
        (staged / CARD_FILE).write_text(card(speech, trained), encoding="utf-8")


def _stock_weights(model: LM, ours: LazyWeights, stock: Any) -> LazyWeights:
    """Return our weights under the names of transformers' model, with its table and head extended to speech."""
    names = {weight: name for name, weight in _tensors(stock).items()}
    table, head = names[stock.get_input_embeddings().weight], names[stock.get_output_embeddings().weight]
    prefix, shapes = f"{stock.base_model_prefix}.", {name: tuple(weight.shape) for weight, name in names.items()}
    biases = {head.removesuffix("weight") + "bias"}
    if foreign := [name for name in shapes if not name.startswith(prefix) and name not in {head, *biases}]:
        raise UserError(f"{type(stock).__name__} has more than a matrix for its head ({foreign[0]}). Drop --format.")

    def read(name: str) -> Tensor:
        if name in biases:
            return torch.zeros(shapes[name])
        if name == head:
            speech = ours["layout.head.weight"]
            # Every other token gets the mean logit, which is far below the best.
            return torch.cat([speech.mean(0).expand(shapes[name][0] - len(speech), -1), speech])
        values = ours["backbone." + name.removeprefix(prefix)]
        if name != table:
            return values
        added = torch.cat([ours["marks.weight"], ours["layout.embedding.weight"], torch.zeros_like(values[:1])])
        return torch.cat([values, added / backbone.embedding_scale(model.backbone)])

    return LazyWeights(shapes, read)


def _write_weights(path: Path, stock: Any, weights: LazyWeights) -> None:
    """Write the weights in the layout of published models, which every release of transformers and every server reads.

    In memory some have other names and shapes, such as a mixture's experts. They are converted a layer at a time.
    """
    from transformers.core_model_loading import revert_weight_conversion

    layers: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, empty in _tensors(stock).items():
        layers[re.sub(r"(\.\d+)\..*", r"\1", name)][name] = empty.detach()
    shapes: dict[str, Tensor] = {}
    layer_of: dict[str, str] = {}
    for layer, tensors in layers.items():
        published = revert_weight_conversion(stock, tensors)
        shapes |= published
        layer_of |= dict.fromkeys(published, layer)

    @lru_cache(maxsize=1)
    def converted(layer: str) -> dict[str, Tensor]:
        tensors = {name: weights[name].reshape(empty.shape) for name, empty in layers[layer].items()}
        return revert_weight_conversion(stock, tensors)

    write_tensors(path, shapes, lambda name: converted(layer_of[name])[name])


def _tensors(stock: Any) -> dict[str, Tensor]:
    return dict(stock.named_parameters()) | persistent_buffers(stock)


def _generation(model: LM, first_code: int, end: int) -> Any:
    """Return the transformers `GenerationConfig` that samples as the model's keys say, and never writes text."""
    settings = model.config
    drawn = {"do_sample": True, "temperature": settings.temperature, "top_k": settings.top_k, "top_p": settings.top_p}
    return architecture.transformers().GenerationConfig(
        **(drawn if settings.temperature else {}),
        eos_token_id=end,
        pad_token_id=end,
        suppress_tokens=list(range(first_code)),
        max_new_tokens=round(30 * model.codes.frame_rate) * model.layout.codebooks,
    )
