"""The monitor in a plain loop that trains a small Llama of the transformers package on text and then audio codes.

    python examples/monitor_transformers.py CORPUS/metadata.csv [--fault shuffled|disconnected] [--unwatched]

Needs `pip install transformers`. docs/guides/own-loop.md explains the monitor's part.
"""

import random
from dataclasses import replace

import torch
from loop_data import arguments, read_clips, report
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

from tts_ds.monitor import Example, TextMonitor

WARMUP, BATCH, CODES, FRAMES_A_CODE, IGNORED = 50, 24, 64, 4, -100

options = arguments(__doc__)
validation, training, vocabulary = read_clips(options.listing, options.fault == "shuffled")
torch.manual_seed(0)
random.seed(0)


def patches(example: Example) -> Tensor:
    return (example.mel - example.mel.mean(0)).unfold(0, FRAMES_A_CODE, FRAMES_A_CODE).flatten(1)


# In place of a codec: a few frames are coded as the nearest of some that were picked from the corpus.
codebook = torch.cat([patches(clip) for clip in training[:500]])
codebook = codebook[torch.randperm(len(codebook))[:CODES]]
validation, training = (
    [replace(clip, mel=None, codes=vocabulary + torch.cdist(patches(clip), codebook).argmin(1)) for clip in clips]
    for clips in (validation, training)
)
sizes = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 3, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=vocabulary + CODES + 1, attention_dropout=0.1))
start_of_speech = torch.tensor([vocabulary + CODES])
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP)


def collate(examples: list[Example]) -> tuple[Tensor, Tensor]:
    texts = [0 * clip.tokens if options.fault == "disconnected" else clip.tokens for clip in examples]
    rows = [torch.cat([text, start_of_speech, clip.codes]) for text, clip in zip(texts, examples, strict=True)]
    ids = pad_sequence(rows, batch_first=True)
    return ids, ids.masked_fill((ids < vocabulary) | (ids == start_of_speech), IGNORED)


def loss_fn(examples: list[Example], noise: float, seed: int) -> Tensor:
    """Return each clip's cross-entropy on its codes. A token model has no use for the noise level or the seed."""
    model.eval()
    ids, labels = collate(examples)
    losses = cross_entropy(model(ids).logits[:, :-1].mT, labels[:, 1:], reduction="none")
    return losses.sum(1) / (labels != IGNORED).sum(1)


monitor = TextMonitor(validation, loss_fn, WARMUP, options.steps, train_examples=training) if options.watched else None
for step in range(1, options.steps + 1):
    ids, labels = collate(random.sample(training, BATCH))
    loss = model(ids, labels=labels).loss
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    report(step, loss, monitor.step(step, lr=schedule.get_last_lr()[0]) if monitor else None)
