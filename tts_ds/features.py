"""The description of stored features, such as a codec's codes, which shards, checkpoints and bundles all hold."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from tts_ds.clip import AUDIO_INPUTS, FEATURES, MEL
from tts_ds.config import bounded

# The name of a codec's features. A model asks for them as "features/codes".
CODES = "codes"


@dataclass(frozen=True)
class Features:
    """The description of one kind of stored features: what extracted them, and their shape and rate."""

    # The extractor's hub name, folder or package.module:Class. Empty for imported codes whose codec was not named.
    extractor: str = ""
    # The hub's commit, or what an extractor says of itself.
    revision: str = ""
    # A hash of the extractor's weights, which is what tells two codecs apart.
    digest: str = ""
    # Each clip is (frames, channels). A codec has a channel for each codebook.
    channels: int = bounded(1, at_least=1)
    # 0 for features that are not codes.
    codebook_size: int = bounded(0, at_least=0)
    frame_rate: float = bounded(0.0, at_least=0, at_most=48_000)
    # The sample rate of the audio that codes are decoded to.
    sample_rate: int = bounded(0, at_least=0, at_most=384_000)
    # True if the arrays are stored as (channels, frames), as imported ones may be.
    channels_first: bool = False

    def __str__(self) -> str:
        kind = f"{self.channels} x {self.codebook_size:,} codes" if self.codebook_size else f"{self.channels} channels"
        revision = f" at {self.revision[:10]}" if self.revision else ""
        return f"{self.extractor}{revision}, {kind} at {self.frame_rate:g} Hz"


def target_input(inputs: Set[str], kinds: Mapping[str, Features]) -> str:
    """Return the input that a model predicts: a codec's features if it reads those and no audio, and else the mel."""
    decodable = sorted(name for name, kind in kinds.items() if kind.codebook_size)
    return FEATURES + decodable[0] if decodable and not inputs & AUDIO_INPUTS else MEL


def target_features(inputs: Set[str], kinds: Mapping[str, Features]) -> Features | None:
    """Return the description of the stored features that a model predicts, or None if it predicts a mel."""
    name = target_input(inputs, kinds)
    return None if name == MEL else kinds[name.removeprefix(FEATURES)]
