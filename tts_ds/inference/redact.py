"""What of a run may leave its machine: no path, address or account."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from tts_ds import config
from tts_ds.audio.vocoders import portable_name
from tts_ds.config.schema import Recipe
from tts_ds.contract import TrainableModel
from tts_ds.models import FAMILIES
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.utils.console import log

# A list of what to keep, so that a key that is added later stays behind until it is known to be harmless.
_KEPT = (
    "model.", "audio.", "optimizer.", "text.phonemes", "text.normalizer", "text.kind", "text.vocabulary_size",
    "vocoder.name",
    "data.batch_seconds", "data.min_seconds", "data.max_seconds", "train.updates", "train.seed", "train.ema_decay",
)  # fmt: skip
_LOCATION = re.compile(r"""\b\w+://\S*|(?<![^\s"'(=])(?:~\w*|\.{0,2})/[^\s/]\S*""")
_LEFT_OUT = "[path]"
_TOKENIZER_RECORDS = ("input", "model_prefix", "seed_sentencepieces_file", "normalization_rule_tsv", "self_test_data")


def kept_keys(recipe: Recipe) -> dict[str, Any]:
    flat = config.flatten(recipe.to_dict())
    return config.nested({key: value for key, value in flat.items() if key.startswith(_KEPT)})


def recipe_keys(recipe: Recipe, model: TrainableModel) -> dict[str, Any]:
    keys = kept_keys(recipe)
    keys["vocoder"]["name"] = portable_name(recipe.vocoder.name)
    if recipe.vocoder.name and not keys["vocoder"]["name"]:
        log.warning(
            f"The vocoder {recipe.vocoder.name} is a folder, which the bundle cannot name. Give it with --vocoder."
        )
    # With its defaults, which a later release may change.
    own = config.flatten({"family": recipe.model["family"], **dataclasses.asdict(model.config)})
    for key, value in list(own.items()):
        if _LOCATION.search(str(value)):
            log.warning(f"model.{key} is a path or an address, so the bundle leaves it at its default.")
            del own[key]
    if own["family"] not in FAMILIES:
        # The module that defines it, which can be checked without running it.
        own["family"] = f"{type(model).__module__}:{type(model).__name__}"
    return keys | {"model": config.nested(own)}


def verdict_fields(verdict: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Its sentences can name the corpus's sources and folders."""
    known = [recipe.data.path, recipe.run.dir, *(source.path for source in recipe.data.sources.values())]

    def cleaned(sentence: str) -> str:
        for path in sorted((path for path in known if "/" in path.strip("/")), key=len, reverse=True):
            sentence = sentence.replace(path, _LEFT_OUT)
        return _LOCATION.sub(_LEFT_OUT, sentence)

    return {
        "state": verdict["state"],
        "cause": verdict["cause"],
        "summary": cleaned(verdict["summary"]),
        "evidence": [cleaned(sentence) for sentence in verdict["evidence"]],
    }


def tokenizer_model(tokenizer: Tokenizer) -> bytes:
    """SentencePiece records the files that it was trained from, and may keep sentences of them."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    if not tokenizer.is_sentencepiece:
        return tokenizer.model
    proto = ModelProto.FromString(tokenizer.model)
    whole = proto.SerializeToString()
    # Newer releases no longer know the field that holds the sentences.
    proto.DiscardUnknownFields()
    for section in (proto, proto.trainer_spec, proto.normalizer_spec, proto.denormalizer_spec):
        for field, _ in section.ListFields():
            if field.name in _TOKENIZER_RECORDS:
                section.ClearField(field.name)
    cleared = proto.SerializeToString()
    return tokenizer.model if cleared == whole else cleared
