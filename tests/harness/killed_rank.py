"""What the ranks of `kills.py` run: the real entry point, with witnesses of the noise and of the restored state.

The fork server imports this once, which spares each new rank ten seconds.
"""

import os
import sys
from pathlib import Path

import torch

from tts_ds.models.flow import Flow
from tts_ds.nn.durations import search
from tts_ds.runs.jsonl import append_line
from tts_ds.train.__main__ import run_rank
from tts_ds.train.start import context

os.environ |= {"DS_ACCELERATOR": "cpu", "CUDA_VISIBLE_DEVICES": ""}
import deepspeed.runtime.zero.muon.muon_optimizer  # noqa: F401

search(torch.zeros(1, 1, 1), torch.ones(1, dtype=torch.int64), torch.ones(1, dtype=torch.int64))


class Witness(Flow):
    def losses(self, part, batch, step, handover):
        noise = step.draws.normal("noise", 1, self.setup.mel.n_mels).sum(dim=(1, 2)).tolist()
        clips = [[clip.source, value] for clip, value in zip(batch.clips, noise, strict=True) if clip.source]
        if "WITNESS" in os.environ:
            append_line(Path(os.environ["WITNESS"]), {"update": step.update, "clips": clips})
        return super().losses(part, batch, step, handover)


class CheckedModule(context.TrainModule):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        checkpoint = arguments[-1]
        if checkpoint:
            for piece in self.state.owned:
                for kind, restored in piece.tensors.items():
                    assert torch.equal(restored, checkpoint.read(kind, piece.name)[piece.start : piece.stop])


def main(keys, variables):
    os.environ |= variables
    os.dup2(os.open(variables["LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    context.TrainModule = CheckedModule
    sys.exit(run_rank(keys[0], keys[1:]))
