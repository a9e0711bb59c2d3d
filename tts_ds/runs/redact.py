"""Keeps paths, addresses, accounts and secrets out of whatever leaves a run. This file loads without torch.

The report, W&B, TensorBoard, bundles and model cards all go by these rules. Numbers and switches are shown. Text is
shown only where it is known to be harmless, so a key that is added later stays private until it is listed here.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tts_ds import config
from tts_ds.config.load import given_keys, shipped_recipes
from tts_ds.config.schema import Recipe
from tts_ds.utils.files import shipped_folder

PRIVATE = "[private]"
LOCATION = re.compile(r"""\b\w+://\S*|(?<![^\s"'(=])(?:~\w*|\.{0,2})/[^\s/]\S*""")

_CLASS = re.compile(r"[a-z][a-z0-9]*|[\w.]+:\w+")
_WORD = re.compile(r"[a-z]{1,12}")
_LANGUAGE = re.compile(r"[a-z]{2,3}([-_]([A-Za-z]{2,4}|\d{3})){0,2}")
# The form that the text of each of these keys must have to be shown.
_HARMLESS_FORMS = {
    "model.family": _CLASS,
    "text.normalizer": _CLASS,
    "text.phonemes": re.compile(r"auto|[a-z]{2,3}([-+]\w{1,10}){0,3}"),
    "text.tags": _WORD,
    "text.language": _LANGUAGE,
    "eval.language": _LANGUAGE,
    "data.languages": _LANGUAGE,
    "vocoder.name": re.compile("griffin-lim|vocos|bigvgan"),
}
# The values of these keys are choices from a fixed list, and so are harmless.
_CHOICES = (
    "audio.convention", "text.kind", "optimizer.name", "optimizer.schedule", "train.precision", "cluster.device",
    "monitor.on_failure", "eval.best_by", "wandb.mode", "run.resume",
)  # fmt: skip
_SECRET_KEY = re.compile(
    r"(.*[._])?(secrets?|pass(word|wd|phrase)|credentials?|(api|access|secret|private)_?key"
    r"|(api|access|auth|hf|hub)_?token)|.*\.token",
    re.IGNORECASE,
)
# A shorter value could be an ordinary word of a sentence.
_SHORTEST_SECRET = 8
# The monitor groups clips by their folder, and its sentences name those that fit their texts worst.
_FOLDER_IN_SENTENCE = re.compile(r"(?<=\bfolder ).+?(?=, the gap| do not belong| beside their| and (folder|language) )")
_FOLDER_GROUP = "folder "


def shown_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe's dotted keys, with PRIVATE in place of each value that may not leave the run."""
    is_shipped_family = ":" not in str(keys.get("model.family"))
    return {key: value if _may_be_shown(key, value, is_shipped_family) else PRIVATE for key, value in keys.items()}


def is_secret_key(key: str) -> bool:
    """Return whether a dotted key is named like a password or an access token."""
    return bool(_SECRET_KEY.fullmatch(key))


def opaque(name: str) -> str:
    """Return a short label that is always the same for this name, and does not spell it."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:12]


def shown_reading(reading: Mapping[str, Any]) -> dict[str, Any]:
    """Return the monitor's measurements with the names of the corpus's folders replaced by opaque labels."""
    groups = {}
    for name, figures in reading.get("groups", {}).items():
        if name.startswith(_FOLDER_GROUP):
            name = _FOLDER_GROUP + opaque(name.removeprefix(_FOLDER_GROUP))
        groups[name] = figures
    return {**reading, "groups": groups}


class Redactor:
    """Takes what is private out of sentences about one or more runs, given their recipes by dotted key."""

    def __init__(self, *recipes: Mapping[str, Any]) -> None:
        private = {value for keys in recipes for value in _private_values(keys)}
        self._private = sorted(private, key=len, reverse=True)

    def without_private_values(self, text: str) -> str:
        """Mask only the recipes' own paths and secrets in a text, so that a transcript stays as it is."""
        for value in self._private:
            text = text.replace(value, PRIVATE)
        return text

    def without_locations(self, text: str) -> str:
        """Mask the recipes' paths and secrets in a text, and any other path or address too."""
        return LOCATION.sub(PRIVATE, self.without_private_values(text))

    def sentence(self, text: str) -> str:
        """Mask paths, secrets and the names of the corpus's folders, for a service that gets none of its clips."""
        return _FOLDER_IN_SENTENCE.sub(lambda found: opaque(found[0]), self.without_locations(text))


def _may_be_shown(key: str, value: Any, is_shipped_family: bool) -> bool:
    """Return whether a key's value is known to be harmless, and so may leave the run."""
    if value is None or value == "":
        return True
    if isinstance(value, list | tuple):
        return all(_may_be_shown(key, item, is_shipped_family) for item in value)
    if key.startswith("callbacks.") or is_secret_key(key):
        return False
    if isinstance(value, int | float) or key in _CHOICES or (key, str(value)) in _shipped_values():
        return True
    if key in _HARMLESS_FORMS:
        return bool(_HARMLESS_FORMS[key].fullmatch(str(value)))
    # A shipped family's choices are single words. What the text keys of another hold is not known.
    return key.startswith("model.") and is_shipped_family and bool(_WORD.fullmatch(str(value)))


@cache
def _shipped_values() -> set[tuple[str, str]]:
    """Return each pair of key and value that comes with tts_ds, such as the name of a public recogniser."""
    pairs = list(config.flatten(Recipe().to_dict()).items())
    for name in shipped_recipes():
        pairs += given_keys(name, ()).shipped.items()
    pairs += [("train.deepspeed", path.stem) for path in shipped_folder("ds_configs").glob("*.json")]
    return {(key, str(value)) for key, value in pairs}


def _private_values(keys: Mapping[str, Any]) -> Iterator[str]:
    """Yield a recipe's private values that are distinctive enough to be searched for in a sentence."""
    for key, shown in shown_keys(keys).items():
        if shown != PRIVATE:
            continue
        for value in keys[key] if isinstance(keys[key], list | tuple) else [keys[key]]:
            is_path = "/" in str(value).strip("/")
            is_secret = (key.startswith("callbacks.") or is_secret_key(key)) and len(str(value)) >= _SHORTEST_SECRET
            if isinstance(value, str) and (is_path or is_secret):
                yield value
