"""Estimates the time that evaluation adds to a run of flow-base, from times that are measured in one process.

    python -m benchmarks.speed.evaluation_cost

The clips and their prompts are noise of 8 s. Training is one forward and backward pass, scaled by the audio, with
no optimizer or communication. Speaking is timed for one step and two, and scaled to the recipe's. The recogniser has
the shape of whisper-large-v3, with random weights, and writes 40 tokens. Needs the extra [eval], and 12 GB of memory.
"""

import json
import time
from collections.abc import Callable

import numpy as np
import torch
import transformers

from tts_ds.audio.griffin_lim import GriffinLim
from tts_ds.audio.mel import MelSettings
from tts_ds.audio.sound import Sound
from tts_ds.clip import Clip
from tts_ds.config.load import load_recipe
from tts_ds.contract import ModelSetup, Prompt, SpeakOptions, Step, collator, inputs_of
from tts_ds.evaluation.cases import Case
from tts_ds.evaluation.models import EvalModels, EvalModelSettings
from tts_ds.models import build_model

SECONDS, TOKENS, TOKENS_HEARD = 8, 120, 40
LARGE_V3 = {
    "d_model": 1280, "num_mel_bins": 128, "encoder_layers": 32, "decoder_layers": 32, "encoder_ffn_dim": 5120,
    "decoder_ffn_dim": 5120, "encoder_attention_heads": 20, "decoder_attention_heads": 20,
}  # fmt: skip


def seconds_of(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


@torch.no_grad()
def recogniser_seconds() -> float:
    with torch.device("meta"):
        model = transformers.WhisperModel(transformers.WhisperConfig(**LARGE_V3)).eval()
    for parameter in model.to_empty(device="cpu").parameters():
        parameter.fill_(1e-3)

    def hear() -> None:
        heard, cache = model.encoder(torch.randn(1, 128, 3000)), None
        for _ in range(TOKENS_HEARD):
            token = torch.zeros(1, 1, dtype=torch.long)
            cache = model(decoder_input_ids=token, encoder_outputs=heard, past_key_values=cache).past_key_values

    return seconds_of(hear)


def main() -> None:
    recipe, hearing = load_recipe("flow-base", ["model.backbone=dit"]), recogniser_seconds()
    setup = ModelSetup(100, MelSettings.of(recipe.audio, 0))
    model, rate = build_model(recipe.model, setup), setup.mel.sample_rate
    samples = np.random.default_rng(0).normal(0, 0.1, SECONDS * rate).astype(np.float32)
    batch = collator(setup, inputs_of(type(model)), torch.device("cpu"))([Clip(samples, "", (1,) * TOKENS)])
    step = Step(1, model.phases(1)[0], batch.draws(0))

    def train() -> None:
        losses = model.losses(step.phase.parts[0], batch, step, {}).losses.values()
        sum(loss.per_clip.sum() for loss in losses).backward()

    train()
    update = seconds_of(train) * recipe.data.batch_seconds / SECONDS
    prompt, spoken = Prompt(batch.mel[0], batch.waveform[0], (1,) * TOKENS), []

    # An untrained predictor gives a token two frames, where these clips have six.
    def speak(steps: int) -> float:
        return seconds_of(
            lambda: spoken.extend(
                model.speak([prompt.tokens], prompt, step.draws, SpeakOptions(speed=1 / 3, steps=steps))
            )
        )

    one, two = speak(1), speak(2)
    speaking, vocoder = one + (two - one) * (model.config.steps - 1), GriffinLim(setup.mel)
    judges = EvalModels(EvalModelSettings(None, recipe.eval.speaker_model, False, None, recipe.eval.mos_model))
    case = Case("", "", "", Sound(samples, rate), Sound(samples, rate))
    judging = seconds_of(lambda: judges.score({0: case}, {0: Sound(vocoder(spoken[0].mel).numpy(), rate)}))
    # A start's first evaluation also judges the recordings twice. This counts every evaluation as a first.
    evaluation = recipe.eval.clips * (speaking + 3 * (hearing + judging))
    times = {"update": update, "speaking": speaking, "hearing": hearing, "judging": judging, "evaluation": evaluation}
    print(
        json.dumps(
            {"seconds": times, "frames": len(spoken[0].mel), "share_of_run": evaluation / (recipe.eval.every * update)}
        )
    )


if __name__ == "__main__":
    main()
