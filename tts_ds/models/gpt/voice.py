"""The gpt family's speaker encoder, which Tortoise calls the conditioning encoder."""

import torch
from torch import Tensor, nn

from tts_ds.models.gpt.config import GPTConfig
from tts_ds.nn.attention import AttentionContext, SelfAttention
from tts_ds.nn.packing import Packing


class VoiceEncoder(nn.Module):
    """A network that sums up a stretch of speech as one vector for its voice."""

    def __init__(self, config: GPTConfig, n_mels: int) -> None:
        super().__init__()
        self._heads = config.heads
        self.into = nn.Linear(n_mels, config.width)
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(config.reference_layers))
        self.layers = nn.ModuleList(SelfAttention(config.width, config.heads) for _ in range(config.reference_layers))
        # It stays at zero in a run that never has a reference.
        self.out = nn.Linear(config.width, config.width, bias=False)
        nn.init.zeros_(self.out.weight)
        self.any_voice = nn.Parameter(torch.randn(config.width) * 0.02)

    def forward(self, mels: Tensor, is_given: Tensor) -> Tensor:
        """Return (clips, width) voices for (clips, frames, n_mels).

        Where `is_given` is false, a learned one stands in.
        """
        clips, frames, _ = mels.shape
        x = self.into(mels.flatten(0, 1).to(self.any_voice.dtype))
        attention_context = AttentionContext(Packing(torch.full((clips,), frames), x.device), x, self._heads)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + layer(norm(x), attention_context)
        return self.any_voice + self.out(x.unflatten(0, (clips, frames)).mean(1)) * is_given[:, None]
