"""The lookup of the pretrained models that StyleTTS 2 trains with."""

from tts_ds.utils.pretrained import Pretrained


def pretrained(name: str, key: str, kind: str) -> Pretrained:
    """Return the hub repository or folder `name`, which the recipe's `key` gave and which should hold a `kind`."""
    wanted = f"{kind}: its folder, or its name on the hub"
    return Pretrained(name, key, wanted, "styletts2", also_needs="transformers", way_round="Synthesis does without it.")
