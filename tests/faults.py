"""Families, broken in ways that real projects have broken theirs."""

import os
import weakref

import torch

from tests.toy_family import Toy
from tts_ds.models.flow import Flow
from tts_ds.models.vits import VITS


class NotConnected(Flow):
    """The text is encoded and then never added."""

    def text_condition(self, script, dropped):
        return 0 * super().text_condition(script, dropped)


class Collapsed(Flow):
    """All rows of the embedding start equal and get the same gradient."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        table = self.text_embedding().weight
        with torch.no_grad():
            table.copy_(table[0].clone())
        table.register_hook(lambda gradient: gradient.mean(dim=0).expand_as(gradient).clone())


class Leaky(Flow):
    """The mask applies to the loss alone."""

    def audio_condition(self, target, is_hidden):
        return target


class BrokenProbe(Flow):
    def text_fit(self, batch, draws, noise):
        raise RuntimeError("out of memory")


class CrashingVITS(VITS):
    """The second rank fails in the discriminator's pass of the update that CRASH_AT names."""

    def losses(self, part, batch, step, handover):
        if (part, os.environ.get("RANK"), str(step.update)) == ("discriminator", "1", os.environ.get("CRASH_AT")):
            raise RuntimeError("the device was lost")
        return super().losses(part, batch, step, handover)


TRAINED_WEIGHTS = weakref.WeakValueDictionary()


class CountedToy(Toy):
    """Logs how many of the models that have trained in this process are still in memory."""

    def metrics(self, sums):
        TRAINED_WEIGHTS[id(self.embedding.weight)] = self.embedding.weight
        return {"models_in_memory": torch.tensor(len(TRAINED_WEIGHTS))}
