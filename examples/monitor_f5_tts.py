"""The monitor in a plain loop that trains a small model of the f5-tts package.

    python examples/monitor_f5_tts.py CORPUS/metadata.csv [--fault shuffled|disconnected] [--unwatched]

Needs `pip install f5-tts`. docs/guides/own-loop.md explains the monitor's part.
"""

import random

import torch
from f5_tts.model import CFM, DiT
from f5_tts.model.utils import lens_to_mask
from loop_data import BINS, arguments, read_clips, report
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tts_ds.monitor import Example, TextMonitor

WARMUP, BATCH = 50, 12

options = arguments(__doc__)
validation, training, vocabulary = read_clips(options.listing, options.fault == "shuffled")
torch.manual_seed(0)
random.seed(0)
sizes = {"dim": 128, "depth": 3, "heads": 2, "ff_mult": 2, "text_dim": 64, "conv_layers": 2, "mel_dim": BINS}
# With the text stretched over the frames, a model this small begins to read it within minutes.
dit = DiT(**sizes, text_num_embeds=vocabulary, text_embedding_average_upsampling=True)
model = CFM(dit, num_channels=BINS)
if options.fault == "disconnected":
    dit.text_embed.register_forward_hook(lambda module, inputs, text: 0 * text)
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP)


def collate(examples: list[Example]) -> tuple[Tensor, Tensor, Tensor]:
    mel = pad_sequence([example.mel for example in examples], batch_first=True)
    text = pad_sequence([example.tokens for example in examples], batch_first=True, padding_value=-1)
    return mel, text, torch.tensor([len(example.mel) for example in examples])


def loss_fn(examples: list[Example], noise: float, seed: int) -> Tensor:
    """Return the flow loss of each clip, at one noise level and with no audio prompt."""
    model.eval()
    torch.manual_seed(seed)
    mel, text, lengths = collate(examples)
    start, mask, time = torch.randn_like(mel), lens_to_mask(lengths), torch.full((len(mel),), 1 - noise)
    velocity = dit(x=noise * start + (1 - noise) * mel, cond=0 * mel, text=text, time=time, mask=mask)
    return ((velocity - (mel - start)).square().mean(2) * mask).sum(1) / lengths


monitor = (
    TextMonitor(
        validation, loss_fn, WARMUP, options.steps, embedding=dit.text_embed, train_examples=training, aligned_text=True
    )
    if options.watched
    else None
)
for step in range(1, options.steps + 1):
    mel, text, lengths = collate(random.sample(training, BATCH))
    loss, _, _ = model(mel, text, lens=lengths)
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    report(step, loss, monitor.step(step, lr=schedule.get_last_lr()[0]) if monitor else None)
