"""Vector quantisation with moving averages (van den Oord et al., 2017), updated from sums over the whole update."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

# A code that nothing has chosen for so many updates counts as unused, and moves to where the data is.
_IDLE_UPDATES = 100
# One vector in so many offers itself to a random code as where it would move to.
_OFFER_EVERY = 8


class Codebook(nn.Module):
    """The vectors that the VAE's latents are rounded to. They are buffers, moved by averages and not by gradients."""

    vectors: Tensor  # (codes, width)
    recent_counts: Tensor  # (codes,) the moving average of each code's count
    idle_updates: Tensor  # (codes,)

    def __init__(self, codes: int, width: int, decay: float) -> None:
        super().__init__()
        self._decay = decay
        self.register_buffer("vectors", torch.randn(codes, width) * 0.1)
        self.register_buffer("recent_counts", torch.zeros(codes))
        self.register_buffer("idle_updates", torch.full((codes,), float(_IDLE_UPDATES)))

    @torch.no_grad()
    def nearest(self, latents: Tensor) -> Tensor:
        """Return the index of the nearest codebook vector to each of (rows, width) float32 latents."""
        return torch.addmm(self.vectors.square().sum(1), latents, self.vectors.T, alpha=-2).argmin(1)

    @torch.no_grad()
    def sums(self, latents: Tensor, codes: Tensor, uniforms: Tensor) -> dict[str, Tensor]:
        """Return the sum and count of the latents that chose each code, and of random ones for restarting dead codes.

        `advance` takes the totals of these over the whole update. `uniforms` is (rows,) in (0, 1).
        """
        size = len(self.vectors)
        counted = torch.cat([latents, latents.new_ones(len(latents), 1)], dim=1)

        def by_code(rows: Tensor) -> Tensor:
            # Unlike index_add, this adds in a fixed order on a GPU.
            return counted.new_zeros(size + 1, counted.shape[1]).index_put_((rows,), counted, accumulate=True)[:size]

        return {"chosen": by_code(codes), "offered": by_code((uniforms * size * _OFFER_EVERY).long().clamp_max(size))}

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        """Move each codebook vector towards the latents that chose it, and restart unused ones from random latents."""
        (chosen, counts), (offered, offers) = (sums[name].tensor_split([-1], dim=1) for name in ("chosen", "offered"))
        self.recent_counts.lerp_(counts[:, 0], 1 - self._decay)
        pull = (1 - self._decay) / self.recent_counts[:, None].clamp_min(1e-12)
        self.vectors += pull * (chosen - counts * self.vectors)
        self.idle_updates.add_(1).masked_fill_(counts[:, 0] > 0, 0)
        moves = (self.idle_updates >= _IDLE_UPDATES) & (offers[:, 0] > 0)
        self.vectors.copy_(torch.where(moves[:, None], offered / offers.clamp_min(1), self.vectors))
        self.recent_counts.masked_fill_(moves, 0)

    def metrics(self) -> dict[str, Tensor]:
        """Return the share of codes that are in use, and the perplexity of their recent counts."""
        shares = self.recent_counts / self.recent_counts.sum().clamp_min(1e-12)
        return {
            "codebook_use": (self.idle_updates < _IDLE_UPDATES).float().mean(),
            "codebook_perplexity": torch.special.entr(shares).sum().exp(),
        }
