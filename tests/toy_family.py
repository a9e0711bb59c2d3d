"""A family from outside the package that uses the whole contract: two parts, two phases and batch-wide state."""

import os
import resource
import time
from dataclasses import dataclass

import torch
from torch import nn

from tts_ds.contract import GENERATOR, Family, Loss, Output, Phase, Speech


@dataclass(frozen=True)
class ToyConfig:
    # Updates at which the clips whose name ends in an even digit get this loss, a gradient of NaN, or a steep one.
    spoiled_updates: tuple[int, ...] = ()
    spoiled_by: str = "nan"
    spare_layer: bool = False
    silent_at_first: bool = False
    slow_rank: int = -1


def _misbehave(update):
    """TOY_FAULT="WHAT RANK UPDATE" is in the environment, as a resume would refuse another key."""
    what, rank, at = os.environ.get("TOY_FAULT", "nothing -1 0").split()
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
    if (os.environ.get("RANK", "0"), update) != (rank, int(at)):
        return
    if what == "raise":
        raise ValueError("the toy broke")
    if what == "stall":
        time.sleep(1000)
    if what == "fill":
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


class Toy(Family):
    Config = ToyConfig

    def __init__(self, config, setup):
        super().__init__(config, setup)
        bins = setup.mel.n_mels
        self.embedding = nn.Embedding(setup.vocabulary_size, 5)
        self.encoder = nn.Linear(bins, 5)
        self.decoder = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, bins))
        self.critic = nn.Sequential(nn.Linear(bins, 5), nn.Tanh(), nn.Linear(5, 1))
        if config.spare_layer:
            self.spare = nn.Linear(2, 2)
        self.register_buffer("level", torch.zeros(()))

    def parts(self):
        return {GENERATOR: [name for name, _ in self.named_children() if name != "critic"], "critic": ["critic"]}

    def phases(self, updates):
        return [
            Phase("alone", uses_text=not self.config.silent_at_first, speaks=not self.config.silent_at_first),
            Phase("adversarial", updates // 2 + 1, (GENERATOR, "critic"), frozen=("encoder",)),
        ]

    def losses(self, part, batch, step, handover):
        _misbehave(step.update)
        time.sleep(0.03 * (os.environ.get("RANK") == str(self.config.slow_rank)))
        real = (batch.mel / 5 - self.level).to(self.embedding.weight.dtype)
        inside = (torch.arange(real.shape[1]) < batch.frame_lengths[:, None]).to(batch.device)

        def summed(values):
            return (values.float().mean(dim=-1) * inside).sum(dim=1)

        if part == "critic":
            error = (self.critic(real) - 1) ** 2 + self.critic(handover["fake"]) ** 2
            return Output({"critic": Loss(summed(error), "frames")})
        noise = step.draws.normal("noise", real.shape[1], 5).to(real.dtype)
        fake = self.decoder(self.encoder(real) + self.embedding(batch.tokens[:, 1:2]) + 0.1 * noise)
        losses = {
            "mel": Loss(self._spoil(summed((fake - real) ** 2), batch, step), "frames"),
            "first": Loss(fake[:, 0].float().square().mean(dim=-1), "clips", 0.3),
        }
        if step.phase.name == "adversarial":
            losses["fool"] = Loss(summed((self.critic(fake) - 1) ** 2), "frames", 0.5)
        return Output(losses, {"fake": fake}, {"level": summed(batch.mel / 5).sum(), "frames": inside.sum()})

    def _spoil(self, loss, batch, step):
        if step.update not in self.config.spoiled_updates:
            return loss
        hit = torch.tensor([clip.source[-5:-4] in tuple("02468") for clip in batch.clips], device=batch.device)
        if self.config.spoiled_by == "gradient":
            return loss + (0 * loss + ~hit).sqrt() * 0
        if self.config.spoiled_by == "steepness":
            return loss + 1e4 * hit * (loss - loss.detach())
        return loss + torch.where(hit, float(self.config.spoiled_by), 0.0)

    def advance(self, sums):
        self.level.lerp_(sums["level"] / sums["frames"], 0.5)

    def text_fit(self, batch, draws, noise):
        return (self.decoder(self.embedding(batch.tokens[:, 1])) - batch.mel[:, 0] / 5).square().mean(dim=-1)

    def text_embedding(self):
        return self.embedding

    def speak(self, texts, prompt, draws, options):
        return [Speech(mel=5 * self.decoder(self.embedding(torch.tensor(text * 4)))) for text in texts]
