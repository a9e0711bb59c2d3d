"""Makes whole updates with the lm family, and with transformers' Trainer on the same decoder and clips."""

import itertools
import json
import math
import queue
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.contenders.trial import Done
from tts_ds.audio.codecs import codec_of
from tts_ds.batch import Batch, Padded
from tts_ds.clip import Clip
from tts_ds.config.load import load_recipe
from tts_ds.contract import Output, Step
from tts_ds.data.loading.pinning import loader_for
from tts_ds.data.sampling.sampler import SampledClips
from tts_ds.distributed.world import World
from tts_ds.models.lm import LM, architecture
from tts_ds.models.lm.sequence import MARKS_A_CLIP
from tts_ds.train.start.build import build_context
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.step import TrainStep

QWEN3_SMALLEST = {
    "model_type": "qwen3", "vocab_size": 151_669, "hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128,
    "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8, "max_position_embeddings": 40_960,
}  # fmt: skip


class EncodingLM(LM):
    """The lm family with its audio encoded in every pass, as training would be without stored codes."""

    inputs = LM.inputs | {"waveform"}

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        (codec := codec_of(self.codes).to(batch.device)).keep_codebooks(self.codes.channels)
        codes = codec.encode_clips([clip.waveform for clip in batch.clips], batch.device)
        padded = torch.nn.utils.rnn.pad_sequence(codes, batch_first=True)[..., : self.codes.channels]
        batch.features["codes"] = Padded(padded.to(batch.device), torch.tensor([len(of_clip) for of_clip in codes]))
        return super().losses(part, batch, step, handover)


def write_shape(folder: Path, shape: Mapping[str, Any]) -> Path:
    """Write a backbone's folder without weights. Its tokenizer has the bytes, and filler up to the published size."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = [*alphabet, *(f"unused{number}" for number in range(shape["vocab_size"] - len(alphabet)))]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    architecture.transformers().PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(shape))
    return folder


def context_for(world: World, recipe: str, *keys: str) -> TrainingContext:
    return build_context(load_recipe(recipe, ["model.drop_text=0", "optimizer.warmup_updates=0", *keys]), world)


def ours(context: TrainingContext) -> Iterator[Done]:
    a_round = max(1, round(context.loader.sampler.updates_per_epoch(0)))
    module, loader = context.train_module(None), loader_for(context.loader, False, context.world.device)
    with closing(module), closing(loader.batches(module.updates)) as shares:
        parameters = sum(map(math.prod, module.shapes.values()))
        for number in itertools.count(1):
            asked = time.perf_counter()
            share = next(shares)
            waited_seconds = time.perf_counter() - asked
            line = TrainStep(module, share, waited_seconds).run()
            tokens = sum(_tokens(clip) for clips in share.micro_batches for clip in clips)
            yield Done(parameters, tokens, line["loss"], line["flops"], waited_seconds, number % a_round == 0)


def trainer(context: TrainingContext, accumulation: int = 1, **settings: Any) -> Iterator[Done]:
    """Yield the updates of transformers' Trainer, with the codes added to the vocabulary and each batch padded.

    Its loop runs on a thread, which stops after each update until the next is asked for.
    """
    transformers, setup, sources = architecture.transformers(), context.setup, context.data.sampler.sources
    clips = context.loader.reader.read_whole(SampledClips.of(sources, 0, np.arange(len(sources[0].index))))
    codes, first = setup.features["codes"], setup.vocabulary_size + MARKS_A_CLIP
    end = first + codes.channels * codes.codebook_size
    config = architecture.parsed(setup.architecture, end + 1)
    # As the backbones are published, which spares it a matrix to optimize.
    config.tie_word_embeddings = True
    model = transformers.AutoModelForCausalLM.from_config(config)
    parameters, updates_a_round = model.num_parameters(), max(1, round(context.loader.sampler.updates_per_epoch(0)))
    results: queue.Queue[Done | BaseException] = queue.Queue()
    turns, seen = threading.Semaphore(0), {"tokens": 0, "loss": torch.zeros(())}

    def example(clip: Clip) -> dict[str, list[int]]:
        speech = [*(first + codes.codebook_size * np.arange(codes.channels) + clip.features["codes"]).ravel(), end]
        prompt = [first - 3, first - 2, *clip.tokens, first - 1]
        return {"input_ids": [*prompt, *map(int, speech)], "labels": [-100] * len(prompt) + [*map(int, speech)]}

    def padded(examples: Sequence[dict[str, list[int]]]) -> dict[str, Tensor]:
        batch = {
            name: torch.nn.utils.rnn.pad_sequence([torch.tensor(row[name]) for row in examples], True, filler)
            for name, filler in (("input_ids", -1), ("labels", -100))
        }
        return batch | {
            "input_ids": batch["input_ids"].clamp_min(0),
            "attention_mask": (batch["input_ids"] >= 0).long(),
        }

    class Counting(transformers.Trainer):  # type: ignore[name-defined]
        def training_step(self, model: Any, inputs: Any, *arguments: Any, **named: Any) -> Tensor:
            seen["tokens"] += inputs["attention_mask"].sum() - len(inputs["attention_mask"])
            seen["loss"] = super().training_step(model, inputs, *arguments, **named)
            return seen["loss"]

    class Pausing(transformers.TrainerCallback):  # type: ignore[name-defined]
        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            tokens, seen["tokens"] = int(seen["tokens"]), 0
            ends_round = state.global_step % updates_a_round == 0
            results.put(Done(parameters, tokens, float(seen["loss"]), ends_round=ends_round))
            turns.acquire()

    def train() -> None:
        try:
            arguments = transformers.TrainingArguments(
                str(context.run.path), max_steps=10**6, save_strategy="no", logging_strategy="no", disable_tqdm=True,
                per_device_train_batch_size=max(1, round(len(clips) / updates_a_round / accumulation)),
                gradient_accumulation_steps=accumulation, bf16=context.precision == "bf16", report_to=[],
                use_cpu=context.world.device.type == "cpu", learning_rate=context.recipe.optimizer.learning_rate,
                **settings,
            )  # fmt: skip
            Counting(model, arguments, padded, list(map(example, clips)), callbacks=[Pausing()]).train()
        except BaseException as error:
            results.put(error)

    threading.Thread(target=train, daemon=True).start()
    while True:
        if isinstance(done := results.get(), BaseException):
            raise done
        yield done
        turns.release()


def _tokens(clip: Clip) -> int:
    return MARKS_A_CLIP + len(clip.tokens) + clip.features["codes"].size
