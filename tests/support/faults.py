"""Families, broken in ways that real projects have broken theirs."""

import os
import weakref
from dataclasses import replace

import torch

from tests.toy_family import Toy
from tts_ds.contract import Speech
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


class Ageing(Flow):
    """A fault that sets in between the updates `onset` and twice that."""

    onset = 200

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("updates", torch.zeros(()))

    def advance(self, sums):
        super().advance(sums)
        self.updates += 1

    @property
    def decay(self):
        return (self.updates / self.onset - 1).clamp(0, 1)


class FadesToSilence(Ageing):
    def speak_requests(self, *arguments):
        return [Speech(mel=speech.mel - 6 * self.decay) for speech in super().speak_requests(*arguments)]


class FadesToNoise(Ageing):
    """Its sampler leaves more and more of the noise that it starts from."""

    def speak_requests(self, requests, draws, options):
        speeches = super().speak_requests(requests, draws, options)
        noise = draws.normal("noise", max(len(speech.mel) for speech in speeches), self.setup.mel.n_mels)
        noise = noise * self.config.mel_scale + self.config.mel_mean
        pairs = zip(speeches, noise, strict=True)
        return [Speech(mel=torch.lerp(speech.mel, own[: len(speech.mel)], self.decay)) for speech, own in pairs]


class DriftingDurations(Ageing):
    """The predictor is trained in one unit, and read in another."""

    def __init__(self, config, setup):
        super().__init__(config, setup)
        # Bound to the module, so that a copy of the model reads its own buffer.
        self.timing.log_duration.register_forward_hook(self._drifted)

    def _drifted(self, module, inputs, log_frames):
        return log_frames if self.training else log_frames + self.decay


class UntrainedDurations(Flow):
    """The losses of the durations have no weight."""

    def losses(self, *arguments):
        output = super().losses(*arguments)
        untrained = {name: replace(output.losses[name], weight=0.0) for name in ("duration", "rhythm", "rhythm_flow")}
        return replace(output, losses={**output.losses, **untrained})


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
