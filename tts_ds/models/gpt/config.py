"""The keys under `model.` for the gpt family. The defaults are the published model's."""

from dataclasses import dataclass

from tts_ds.config.validation import bounded, require_multiple


@dataclass(frozen=True)
class GPTConfig:
    """The settings of a gpt model. The comment above each field describes its key."""

    # Share of `train.updates` in which only the VAE trains. 0 keeps the base model's VAE in fine-tuning.
    vae_share: float = bounded(0.2, at_least=0, below=1)
    # Factor on the learning rate while the VAE trains.
    vae_learning_rate_factor: float = bounded(3.0, above=0)
    # Width of the VAE's outer layers. Its residual blocks have twice this.
    vae_width: int = bounded(512, at_least=1)
    # Residual blocks in each half of the VAE.
    vae_blocks: int = bounded(3, at_least=0)
    # Entries in the VAE's codebook.
    codes: int = bounded(8192, at_least=2)
    # Width of a codebook entry.
    code_width: int = bounded(512, at_least=1)
    # Decay of the moving average that updates the codebook.
    codebook_decay: float = bounded(0.99, at_least=0, below=1)
    # Weight of the loss that keeps the VAE's encoder near its codebook.
    commitment_weight: float = bounded(0.25, at_least=0)
    # Value subtracted from log mels, to centre them.
    mel_mean: float = -5.0
    # Value by which centred log mels are divided.
    mel_scale: float = bounded(2.0, above=0)
    # Factor on each mel frame's mean before the VAE. Below 1, its codes capture spectral shape more than loudness.
    loudness_scale: float = bounded(1.0, above=0)

    # Width of the GPT.
    width: int = bounded(1024, at_least=2)
    # Layers of the GPT.
    layers: int = bounded(30, at_least=1)
    # Attention heads of the GPT.
    heads: int = bounded(16, at_least=1)
    # Dropout rate. Above 0, results depend on the number of ranks.
    dropout: float = bounded(0.0, at_least=0, below=1)
    # Weight of the loss on text tokens. The loss on speech codes has 1.
    text_weight: float = bounded(0.01, at_least=0)
    # Text positions that have an embedding. Later ones share the last.
    text_positions: int = bounded(404, at_least=1)
    # Longest speech that the model generates in one go.
    max_seconds: float = bounded(30.0, above=0, at_most=600)

    # Seconds of a reference clip of the same speaker that the speaker encoder hears.
    reference_seconds: float = bounded(6.0, above=0, at_most=60)
    # Attention layers of the speaker encoder.
    reference_layers: int = bounded(6, at_least=0)
    # Chance that a clip trains without a reference clip of its speaker.
    drop_reference: float = bounded(0.1, at_least=0, at_most=1)

    # Default sampling temperature in synthesis.
    temperature: float = bounded(0.8, at_least=0)
    # Default share of probability that synthesis samples from.
    top_p: float = bounded(0.8, at_least=0, at_most=1)
    # Default penalty in synthesis on codes that were already generated.
    repetition_penalty: float = bounded(2.0, at_least=1)

    def __post_init__(self) -> None:
        require_multiple(self, "width", 2 * self.heads, "twice model.heads")
