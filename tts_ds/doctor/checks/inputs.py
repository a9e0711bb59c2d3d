"""Checks what a run reads: its recipe, its shards and its tokenizer."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
import torch.distributed as dist

from tts_ds.config.schema import DataConfig, Recipe, RunConfig, TrainConfig
from tts_ds.contract import inputs_of
from tts_ds.data.format.index import COLUMNS, Index
from tts_ds.data.inspection import open_finished, shard_faults
from tts_ds.data.sampling.sources import open_sources, source_configs, upsampled_share
from tts_ds.distributed.world import World
from tts_ds.doctor.results import Findings, counted
from tts_ds.errors import ExplainedError
from tts_ds.models import family_class, parse_model
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.callbacks.user import user_callbacks
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.start.build import build_context
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.start.evaluation import best_metric

_SHOWN = 10
# Below this fraction of the text, unknown symbols are strays rather than a sign of the wrong tokenizer.
_STRAY_SHARE = 0.01


class _QuietWorld(World):
    """A `World`, or group of ranks, that prints nothing, because `doctor` reports errors in its own list."""

    def info(self, message: str) -> None:
        pass


@dataclass(frozen=True)
class OpenedRun:
    """A run that has been opened as `train` would open it."""

    context: TrainingContext
    # The recipe that opens this run again. The context's recipe also has the keys of a base model or a checkpoint.
    recipe: Recipe


def open_inputs(findings: Findings, recipe: Recipe, scratch: Path) -> OpenedRun | None:
    """Open the run as `train` would, or return None if that is impossible.

    Each faulty key is reported and replaced by its default, so that the checks can go on.
    """
    # A fine-tuning run learns its family from its base model.
    has_model = not recipe.model.get("family") or findings.attempt("recipe", lambda: bool(parse_model(recipe.model)))
    if not findings.attempt("recipe", lambda: DeepSpeedConfig(recipe.train.deepspeed)):
        recipe = replace(recipe, train=replace(recipe.train, deepspeed=TrainConfig().deepspeed))
    findings.attempt("recipe", lambda: best_metric(recipe.eval))
    findings.attempt("recipe", lambda: user_callbacks(recipe.callbacks))
    if recipe.text.tokenizer and not findings.attempt("tokenizer", partial(Tokenizer.load, recipe.text.tokenizer)):
        recipe = replace(recipe, text=replace(recipe.text, tokenizer=None))
    family = family_class(recipe.model["family"]) if has_model and recipe.model.get("family") else None
    reads_audio = bool(family and inputs_of(family) & {"waveform", "mel"})
    if not (_check_shards(findings, recipe.data, reads_audio) and has_model):
        return None
    # The run is opened on the CPU, as the trial update needs all of the GPU's memory.
    world = _QuietWorld(0, 1, torch.device("cpu"), "gloo", dist.HashStore())
    elsewhere = replace(recipe, run=RunConfig(str(scratch)))
    for candidate in (recipe, elsewhere) if recipe.run.dir else (elsewhere,):
        if context := findings.attempt("recipe", partial(build_context, candidate, world)):
            for index in chain.from_iterable(context.loader.reader.spans.indexes.values()):
                if not (reads_audio and index.summary.has_audio):
                    _check_tars(findings, index)
            return OpenedRun(context, candidate)
    return None


def check_sample_rate(findings: Findings, context: TrainingContext) -> None:
    """Warn if some of the audio has to be upsampled to the run's sample rate."""
    rate = context.setup.mel.sample_rate
    sources = context.data.sampler.sources
    if all(source.index.summary.has_audio for source in sources) and (share := upsampled_share(sources, rate)):
        findings.warn(
            "shards",
            f"{share:.1%} of the audio is upsampled to {rate} Hz, and teaches the model a duller sound. "
            "`tts-ds inspect SHARDS` shows the rates that it was recorded at.",
        )


def check_tokenizer(findings: Findings, context: TrainingContext) -> None:
    """Report the symbols of the corpus that the tokenizer turns into the unknown token."""
    symbols = {symbol: count for symbol, count in context.symbols.items() if not symbol.isspace()}
    missing = context.tokenizer.unknown(symbols)
    share = sum(missing.values()) / max(1, sum(symbols.values()))
    known = f"{len(symbols) - len(missing):,} of the text's {counted(len(symbols), 'symbol')}"
    findings.checks["tokenizer"] = f"{counted(context.tokenizer.size, 'token')}, which cover {known}"
    if missing:
        listed = _some([f"{symbol!r} x {count:,}" for symbol, count in Counter(missing).most_common()], ", ")
        fix = "Unset text.tokenizer, so that one is trained on these shards."
        if context.resumed:
            fix = "A run keeps its tokenizer while its data stays, so start a new run.dir, or fine-tune from this one."
        tell = findings.warn if share < _STRAY_SHARE else findings.problem
        tell("tokenizer", f"The tokenizer turns {share:.2%} of the text into the unknown token: {listed}. {fix}")


def _check_shards(findings: Findings, data: DataConfig, with_tars: bool) -> bool:
    """Check the shards of every source, and return whether their indexes can be read."""
    configs = findings.attempt("shards", lambda: source_configs(data)) or {}
    indexes = [findings.attempt("shards", partial(_whole_index, config.path, data)) for config in configs.values()]
    if with_tars:
        for index in filter(None, indexes):
            _check_tars(findings, index)
    sources = findings.attempt("shards", lambda: open_sources(data)) if configs and all(indexes) else None
    if not sources:
        return False
    totals = [source.selection.totals for source in sources]
    left_out = sum((Counter(total.left_out) for total in totals), Counter())
    findings.checks["shards"] = (
        f"{counted(sum(len(source.index.summary.shards) for source in sources), 'tar')}, "
        f"{counted(sum(total.clips for total in totals), 'clip')} and "
        f"{sum(total.milliseconds for total in totals) / 3.6e6:,.2f} hours to train on"
        + "".join(f"; {count:,} {reason}" for reason, count in left_out.items())
    )
    if not any(len(source.selection.validation_rows()) for source in sources):
        findings.warn("shards", "No clip is held out, so the run gets no verdict. Prepare them with --held-out 32.")
    return True


def _whole_index(location: str, data: DataConfig) -> Index:
    """Open the index of some shards and read every column, so that a damaged one is found."""
    index = open_finished(location, data)
    for column in COLUMNS:
        index[column]
    return index


def _check_tars(findings: Findings, index: Index) -> None:
    """Report the tars of an index that are missing or have the wrong size."""
    faults = []
    try:
        for fault in shard_faults(index):
            faults.append(fault)
    except ExplainedError as error:
        findings.problem("shards", f"{error} Check the permissions, the credentials and the network.")
    if faults:
        share = f"{len(faults):,} of the {counted(len(index.summary.shards), 'tar')} of {index.location}"
        fix = "Copy them again, or run `tts-ds prepare` anew."
        findings.problem("shards", f"{share} cannot be used. {fix}\n" + _some(faults, "\n"))


def _some(items: list[str], separator: str) -> str:
    """Join the first few items, and say how many more there are."""
    shown = items[:_SHOWN]
    if len(items) > _SHOWN:
        shown.append(f"and {len(items) - _SHOWN:,} more")
    return separator.join(shown)
