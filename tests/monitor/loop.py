"""A plain training loop that knows nothing of the trainer, on made-up mels in which each token has its own spectrum.

As a script under torchrun, it trains under DDP and writes each rank's verdicts into $OUT.
"""

import json
import os
import random
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from tts_ds.monitor import Example, TextMonitor

BINS, FRAMES_A_TOKEN = 8, 3
SPECTRA = 2 * torch.randn(10, BINS, generator=torch.Generator().manual_seed(0))


def examples_of(count, seed, shuffled=False, group=""):
    draw = torch.Generator().manual_seed(seed)
    texts = [
        torch.randint(10, (int(size),), generator=draw) for size in torch.randint(30, 40, (count,), generator=draw)
    ]
    mels = [SPECTRA[text].repeat_interleave(FRAMES_A_TOKEN, 0) for text in texts]
    texts = texts[1:] + texts[:1] if shuffled else texts
    return [
        Example(text, mel + 0.5 * torch.randn(mel.shape, generator=draw), group=group)
        for text, mel in zip(texts, mels, strict=True)
    ]


class Denoiser(nn.Module):
    def __init__(self, text_gain=1.0):
        super().__init__()
        self.text_gain, self.text = text_gain, nn.Sequential(nn.Embedding(10, 16))
        self.layers = nn.Sequential(nn.Linear(16 + BINS, 32), nn.BatchNorm1d(32), nn.Dropout(0.1), nn.Linear(32, BINS))

    def forward(self, example, noise):
        frames = len(example.mel)
        text = self.text(example.tokens[torch.arange(frames) * len(example.tokens) // frames])
        noisy = (1 - noise) * example.mel + 2 * noise * torch.randn_like(example.mel)
        return (self.layers(torch.cat([self.text_gain * text, noisy], 1)) - example.mel).square().mean()


def loss_of(model):
    """As careless as the monitor allows: it leaves the mode and every generator changed."""

    def loss_fn(examples, noise, seed):
        model.eval()
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        return torch.stack([model(example, noise) for example in examples])

    return loss_fn


def new_model(**keys):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    return Denoiser(**keys)


def train(model, training, steps, monitor=None):
    optimizer, losses, probes = torch.optim.Adam(model.parameters(), 1e-2), [], []
    for step in steps:
        loss = model(random.choice(training), np.random.uniform(0.5, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if monitor and (probe := monitor.step(step, lr=1e-2)):
            probes.append(probe)
    return losses, probes


if __name__ == "__main__":
    dist.init_process_group("gloo")
    wrapped, clips, calls = nn.parallel.DistributedDataParallel(new_model()), examples_of(40, 1), []

    def counted(examples, noise, seed):
        calls.append(len(examples))
        losses = loss_of(wrapped)(examples, noise, seed)
        # The last call of the second probe, so that no rank is left waiting in the model's own collectives.
        if dist.get_rank() == 1 and len(calls) == 4 + 2 * 14:
            raise MemoryError("out of memory")
        return losses

    shared = TextMonitor(examples_of(24, 0), counted, train_examples=clips, process_group=dist.group.WORLD)
    _, found = train(wrapped, clips, range(1, 151), shared)
    alone = TextMonitor(examples_of(24, 0), loss_of(wrapped.module)).step(150)
    line = {"probes": [(each.update, each.verdict.state, each.metrics) for each in found], "alone": alone.metrics}
    Path(os.environ["OUT"], f"{dist.get_rank()}.json").write_text(json.dumps(line))
    dist.destroy_process_group()
