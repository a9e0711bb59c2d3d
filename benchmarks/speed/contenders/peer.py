"""The f5-tts package's model, sampler and EMA, updated as its trainer does it.

Its fastest settings: batches of mels made and pinned beforehand, no attention mask, no dropout, no activation
checkpointing, fused AdamW, and an EMA that moves on every tenth update.
"""

import importlib
import itertools
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import soundfile
import torch

from benchmarks.speed.contenders.trial import HOP, LEARNING_RATE, RATE, Done, Recording, Trial

_CLIPS_AT_MOST = 64


def _import_package() -> None:
    """Import f5-tts without its trainer and its reader of corpora, whose dependencies would not fit in the kit."""
    unused = {
        "f5_tts.model.trainer": SimpleNamespace(Trainer=None),
        "datasets": SimpleNamespace(Dataset=None, load_from_disk=None),
    }
    sys.modules.update(unused)
    importlib.import_module("f5_tts.model.dataset")
    for name in unused:
        del sys.modules[name]


def sorted_batches(seconds: list[float], frames: int) -> list[list[int]]:
    _import_package()
    from f5_tts.model.dataset import DynamicBatchSampler
    from torch.utils.data import SequentialSampler

    class Lengths(list):
        def get_frame_len(self, index: int) -> float:
            return self[index] * RATE / HOP

    return DynamicBatchSampler(SequentialSampler(Lengths(seconds)), frames, _CLIPS_AT_MOST).batches


def updates(trial: Trial, batches: list[list[Recording]], passes: int, compiled: bool = False) -> Iterator[Done]:
    """Yield a record for each batch. The optimizer steps once in so many `passes`."""
    _import_package()
    from ema_pytorch import EMA
    from f5_tts.model import CFM, DiT
    from f5_tts.model.dataset import collate_fn

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    transformer = DiT(
        dim=trial.width, depth=trial.layers, heads=trial.heads, ff_mult=2, dropout=0.0, text_num_embeds=32,
        text_dim=trial.text_width, conv_layers=4, attn_mask_enabled=False,
    )  # fmt: skip
    model = CFM(transformer, vocab_char_map={chr(ord("a") + index): index for index in range(26)})

    def item(clip: Recording) -> dict[str, object]:
        waveform = torch.from_numpy(soundfile.read(clip.path, dtype="float32")[0])
        return {"mel_spec": model.mel_spec(waveform[None])[0], "text": clip.text}

    def collated(clips: list[Recording]) -> dict[str, Any]:
        batch = collate_fn(list(map(item, clips)))
        return batch | {"mel": batch["mel"].pin_memory()} if device.type == "cuda" else batch

    # Its trainer has worker processes do this while the model trains.
    ready = list(map(collated, batches))
    model.to(device)
    ema = EMA(model, include_online_model=False, update_after_step=0).to(device)
    if compiled:
        for block in transformer.transformer_blocks:
            block.compile(dynamic=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(trial.precision)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    for number, batch in enumerate(itertools.cycle(ready), 1):
        mel, frames = (batch[key].to(device, non_blocking=True) for key in ("mel", "mel_lengths"))
        with torch.autocast(device.type, half, enabled=half is not None):
            loss = model(mel.permute(0, 2, 1), text=batch["text"], lens=frames)[0]
        loss.backward()
        ends_update, stepping = number % passes == 0, time.perf_counter()
        if ends_update:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            ema.update()
        step_seconds = time.perf_counter() - stepping
        done = Done(parameters, int(batch["mel_lengths"].sum()), loss.item(), step_seconds=step_seconds)
        yield replace(done, ends_round=batch is ready[-1], ends_update=ends_update)
