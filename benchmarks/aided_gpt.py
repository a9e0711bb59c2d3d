"""The gpt family with the filler models' aid, for one rank, to see whether it helps there too.

    PYTHONPATH=benchmarks tts-ds train gpt-tiny model.family=aided_gpt:AidedGPT data.path=SHARDS run.dir=RUN --nproc 1

An aligner finds the token of each code. In a middle block, one head of the row that predicts the code must attend to
that token, and the block's output must name it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.batch import Batch
from tts_ds.contract import GENERATOR, Loss, ModelSetup, Output, Step
from tts_ds.models.gpt.config import GPTConfig
from tts_ds.models.gpt.family import GPT, VAE
from tts_ds.models.gpt.vae import FRAMES_A_CODE, Grid
from tts_ds.nn.aligner import Aligner
from tts_ds.nn.alignment import prior_strength

PRIOR_UPDATES = 300


class AidedGPT(GPT):
    def __init__(self, config: GPTConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.aligner = Aligner(setup.vocabulary_size, setup.mel.n_mels)
        self.token = nn.Linear(config.width, setup.vocabulary_size + 1)

    def parts(self) -> Mapping[str, Sequence[str]]:
        # The aligner learns beside the VAE, and so is ready when the GPT begins.
        return {VAE: ["vae", "aligner"], GENERATOR: ["voice", "language_model", "token"]}

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        frames, tokens = int(batch.frame_lengths.sum()), int(batch.token_lengths.sum())
        return {**super().units(batch, step), "frames": frames, "tokens": tokens}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        aligned = self.aligner.fit_batch(batch, prior_strength(step.update, PRIOR_UPDATES))
        block, seen = self.language_model.blocks[int(0.45 * self.config.layers)], []
        layers = block.attention.query, block.attention.key, block
        hooks = [layer.register_forward_hook(lambda _, __, output: seen.append(output)) for layer in layers]
        output = super().losses(part, batch, step, handover)
        for hook in hooks:
            hook.remove()
        if part == VAE:
            return replace(output, losses={**output.losses, **aligned.losses})

        (query, key, hidden), width = seen, self.config.width // self.config.heads
        grid, written, start, errors = Grid.drawn(batch.frame_lengths, step.draws, batch.device), aligned.tokens, 0, []
        clips = written.packing.split(written.ids), written.packing.split(aligned.durations), grid.codes.lengths
        for ids, durations, codes, lead in zip(*clips, grid.leads, strict=True):
            frames = (torch.arange(codes) * FRAMES_A_CODE + FRAMES_A_CODE // 2 - lead).clamp(0, durations.sum() - 1)
            place = torch.repeat_interleave(durations)[frames]
            # A clip's rows are its voice, its text, and an edge before its codes.
            text = slice(start + 1, start + 1 + len(ids))
            rows = slice(text.stop, text.stop + int(codes))
            scores = query[rows, :width].float() @ key[start : rows.stop, :width].float().T / width**0.5
            scores = scores.masked_fill(torch.ones_like(scores).triu(2 + len(ids)).bool(), -torch.inf)
            logits = self.token(functional.layer_norm(hidden[rows], hidden.shape[1:])).float()
            errors.append(
                functional.cross_entropy(scores, place + 1, reduction="sum")
                + functional.cross_entropy(logits, ids[place], reduction="sum")
            )
            start = rows.stop + 1
        return replace(output, losses={**output.losses, "aid": Loss(torch.stack(errors), "codes")})
