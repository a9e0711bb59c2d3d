"""Whether the filler models' aid helps gpt and lm: each tiny recipe on the digit strings, with it and without.

    TTS_DS_CORPORA=DIR python benchmarks/aided_token_models.py [gpt] [lm] [--strings N] [--work DIR]

An aligner finds the token of each code. In a middle block, one head of the row that predicts the code must attend to
that token, and the block's output must name it. These two families serve this trial alone, on one rank.
"""

import argparse
import csv
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.common.corpora import rows_of, shards_of
from benchmarks.common.trials import once, python, train
from benchmarks.quality.digit_test import Judge
from benchmarks.quality.time_to_speech import error_rate
from tts_ds.batch import Batch
from tts_ds.contract import GENERATOR, Loss, ModelSetup, Output, Step
from tts_ds.features import CODES
from tts_ds.models.gpt.config import GPTConfig
from tts_ds.models.gpt.family import GPT, VAE
from tts_ds.models.gpt.vae import FRAMES_A_CODE, Grid
from tts_ds.models.lm.config import LMConfig
from tts_ds.models.lm.family import LM
from tts_ds.models.lm.sequence import MARKS_A_CLIP
from tts_ds.monitor.code_aligner import CodeAligner
from tts_ds.nn.aligner import Aligner
from tts_ds.nn.alignment import prior_strength
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.jsonl import read_lines

PRIOR_UPDATES = 300
BLOCK_DEPTH = 0.45
# Codes can be fewer than the symbols, so the aligner sees each so many times.
REPEATS = 4
KEYS = {"gpt": ["train.updates=2500"], "lm": ["train.updates=1000"]}


def aid_error(query: Tensor, key: Tensor, logits: Tensor, places: Tensor, ids: Tensor) -> Tensor:
    """`query` and `logits` are of a clip's last rows, `key` is of all, and `places` count among those."""
    scores = query.float() @ key.float().T / key.shape[1] ** 0.5
    scores = scores.masked_fill(torch.ones_like(scores).triu(1 + len(key) - len(query)).bool(), -torch.inf)
    attention = functional.cross_entropy(scores, places, reduction="sum")
    return attention + functional.cross_entropy(logits.float(), ids, reduction="sum")


class AidedGPT(GPT):
    def __init__(self, config: GPTConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.aligner = Aligner(setup.vocabulary_size, setup.mel.n_mels)
        self.token = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, setup.vocabulary_size + 1))

    def parts(self) -> Mapping[str, Sequence[str]]:
        # The aligner learns beside the VAE, and so is ready when the GPT begins.
        return {VAE: ["vae", "aligner"], GENERATOR: ["voice", "language_model", "token"]}

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        frames, tokens = int(batch.frame_lengths.sum()), int(batch.token_lengths.sum())
        return {**super().units(batch, step), "frames": frames, "tokens": tokens}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        aligned = self.aligner.fit_batch(batch, prior_strength(step.update, PRIOR_UPDATES))
        block, seen = self.language_model.blocks[int(BLOCK_DEPTH * self.config.layers)], []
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
            rows = slice(start + 1 + len(ids), start + 1 + len(ids) + int(codes))
            heads = query[rows, :width], key[start : rows.stop, :width]
            errors.append(aid_error(*heads, self.token(hidden[rows]), place + 1, ids[place]))
            start = rows.stop + 1
        return replace(output, losses={**output.losses, "aid": Loss(torch.stack(errors), "codes_and_ends")})


class AidedLM(LM):
    def __init__(self, config: LMConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        width = self.text_embedding().embedding_dim
        self.aligner = CodeAligner(setup.vocabulary_size, self.codes.codebook_size)
        self.token = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, setup.vocabulary_size + 1))

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        frames, tokens = int(batch.features[CODES].lengths.sum()) * REPEATS, int(batch.token_lengths.sum())
        return {**super().units(batch, step), "frames": frames, "tokens": tokens}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        (padded, lengths), seen = batch.features[CODES], []
        frames = Packing(lengths * REPEATS, batch.device)
        codes = frames.pack(padded[..., 0].repeat_interleave(REPEATS, dim=1))
        aligned = self.aligner.fit(Tokens.of_batch(batch), codes, frames, prior_strength(step.update, PRIOR_UPDATES))

        def watching(_: nn.Module, given: Any, named: dict[str, Any]) -> Any:
            def kernel(query: Tensor, key: Tensor, *rest: Any) -> Tensor:
                seen.extend([query[:, 0], key[:, 0]])
                return named["clip_kernel"](query, key, *rest)

            return given, named | {"clip_kernel": kernel}

        block = self.blocks()[int(BLOCK_DEPTH * len(self.blocks()))]
        with (
            block.self_attn.register_forward_pre_hook(watching, with_kwargs=True),
            block.register_forward_hook(lambda _, __, output: seen.append(output[0])),
        ):
            output = super().losses(part, batch, step, handover)

        (query, key, hidden), written, start, errors = seen, aligned.tokens, 0, []
        clips = written.packing.split(written.ids), written.packing.split(aligned.durations), lengths.tolist()
        for ids, durations, count, keeps in zip(*clips, self._keeps_text(step.draws).tolist(), strict=True):
            # The blanks at a text's ends stand for the marks of its language and of speech.
            place = torch.repeat_interleave(durations)[REPEATS // 2 :: REPEATS]
            first = start + MARKS_A_CLIP - 1 + (len(ids) - 2) * keeps
            place = place.repeat_interleave(self.layout.steps)
            rows = slice(first, first + count * self.layout.steps)
            heads = query[rows], key[start : rows.stop]
            errors.append(keeps * aid_error(*heads, self.token(hidden[rows]), (place + 1) * keeps, ids[place]))
            start = rows.stop + 1
        assert start == len(hidden)
        return replace(output, losses={**output.losses, **aligned.losses, "aid": Loss(torch.stack(errors), "codes")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(KEYS), help=", ".join(KEYS))
    parser.add_argument("--strings", type=int, default=48, help="how many test strings are spoken")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    work = arguments.work or Path(tempfile.mkdtemp(prefix="aided-token-models-"))
    shards = shards_of(rows_of("digits", work), work / "digits")
    with (work / "digit-strings/test/metadata.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file, delimiter="|")][: arguments.strings]
    if "lm" in arguments.families:
        once(work / "encoded.json", lambda: python("-m", "tts_ds", "encode", shards, "--codec", "kyutai/mimi"))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    judge = Judge()
    print("| Family | Text gap by update | Word error rate |\n|---|---|---|")
    for name in arguments.families:
        for family in (f"{Path(__file__).stem}:Aided{name.upper()}", name):
            run = RunFolder(work / family.rpartition(":")[2])
            keys = [f"model.family={family}", "train.compile=false", *KEYS[name]]
            train(f"{name}-tiny", keys, shards, run.path, ranks=1)
            probes = [line for line in read_lines(run.monitor) if line["reading"]]
            gaps = ", ".join(f"{each['update']}: {each['reading']['gap']['value']:.1%}" for each in probes)
            wer = error_rate(judge, run.path, texts, float("inf"))
            print(f"| {run.path.name} | {gaps} | {wer:.3f} |", flush=True)


if __name__ == "__main__":
    main()
