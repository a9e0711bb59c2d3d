"""The names that f5-tts gives the weights of the flow family, below `transformer.`."""

import re

from tts_ds.models.flow.config import FlowConfig

TEXT_TABLE = "text_embed.text_embed.weight"
# A buffer of theirs that follows from the width of a head.
FREQUENCIES = "rotary_embed.inv_freq"

# Applied in order, each to the result of those before it.
_RENAMINGS = {
    r"^text\.embedding": "text_embed.text_embed",
    r"^text\.blocks": "text_embed.text_blocks",
    r"\.conv\.": ".dwconv.",
    r"\.expand\.": ".pwconv1.",
    r"\.contract\.": ".pwconv2.",
    r"\.response_norm\.gain": ".grn.gamma",
    r"\.response_norm\.bias": ".grn.beta",
    r"^backbone\.time": "time_embed.time_mlp",
    r"^backbone\.input": "input_embed.proj",
    r"^backbone\.position\.0": "input_embed.conv_pos_embed.conv1d.0",
    r"^backbone\.position\.1": "input_embed.conv_pos_embed.conv1d.2",
    r"^backbone\.output": "proj_out",
    r"^backbone\.modulation": "norm_out.linear",
    r"^backbone\.norm\.weight": "norm_out.g",
    r"^backbone\.blocks": "transformer_blocks",
    r"\.modulation\.": ".attn_norm.linear.",
    r"\.attention\.([qkv])\w+\.": r".attn.to_\1.",
    r"\.attention\.out\.": ".attn.to_out.0.",
    r"\.feed_forward\.0\.": ".ff.ff.0.0.",
    r"\.feed_forward\.3\.": ".ff.ff.2.",
}
# A layer of their U-Net is a list of five modules.
_UNET_MODULES = {
    "weight": "0.weight",
    "attention_norm.weight": "1.g",
    "attn.": "2.",
    "feed_forward_norm.weight": "3.g",
    "ff.": "4.",
}


def their_name(name: str, config: FlowConfig) -> str:
    """Return f5-tts's name for one of a flow model's weights."""
    for ours, theirs in _RENAMINGS.items():
        name = re.sub(ours, theirs, name)
    if not (in_unet := re.fullmatch(r"backbone\.(down|joins|up)\.(\d+)\.(.+)", name)):
        return name
    half, layer, rest = in_unet.groups()
    start = next(start for start in _UNET_MODULES if rest.startswith(start))
    index = int(layer) if half == "down" else int(layer) + config.layers // 2
    return f"layers.{index}.{_UNET_MODULES[start]}{rest.removeprefix(start)}"


def their_shape(their_name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that f5-tts stores a weight in, given its name there and our shape."""
    return (1, 1, *shape) if ".grn." in their_name else shape
