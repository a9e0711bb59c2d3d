"""A family whose speech is as good as its recipe says, update by update."""

import os
import time
from dataclasses import dataclass

import torch

from tests.toy_family import Toy, ToyConfig
from tts_ds.contract import Speech


@dataclass(frozen=True)
class ScriptedConfig(ToyConfig):
    # How many times too long it speaks after each update. On the last rank, 0 raises and -1 never returns.
    stretches: tuple[float, ...] = ()


class Scripted(Toy):
    Config = ScriptedConfig

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("updates", torch.zeros(()))

    def advance(self, sums):
        self.updates += 1

    def speak(self, texts, prompt, draws, options):
        stretch = self.config.stretches[int(self.updates) - 1]
        if stretch <= 0 and int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
            time.sleep(1000 if stretch else 0)
            raise RuntimeError("out of memory")
        lengths = [int(700 * len(text) * max(stretch, 1)) for text in texts]
        return [Speech(waveform=torch.sin(torch.arange(length) / 3) / 2) for length in lengths]
