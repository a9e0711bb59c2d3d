"""Prints a run's hardware, data and batch before its first update, as they really are and not as asked for."""

import os
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import torch

from tts_ds import config
from tts_ds.contract import needs_vocoder, reads_text
from tts_ds.data.sampling.sources import idle_exclusions, language_shares, upsampled_share
from tts_ds.data.unsure_spans import count_unsure, describe_unsure
from tts_ds.inference.vocoders import has_only_griffin_lim
from tts_ds.text import spoken
from tts_ds.text.tokenizer import Tokenizer
from tts_ds.train.finetune.weights import BaseWeights
from tts_ds.train.phases import is_named
from tts_ds.train.start.context import TrainingContext
from tts_ds.utils.console import log

_SAMPLED_UPDATES = 8


def introduce(context: TrainingContext, first_update: int, peak_teraflops: float | None) -> None:
    """Log the opening lines of a run, with warnings about its set-up. Every rank calls this."""
    rank_devices = context.world.gather((socket.gethostname(), _device_name(context.world.device)))
    visible = torch.cuda.device_count() if context.world.device.type == "cuda" else 0
    gpus = dict(context.world.gather((socket.gethostname(), visible)))
    if context.world.is_main:
        nodes = len({host for host, _ in rank_devices})
        devices = ", ".join(f"{count} x {name}" for name, count in Counter(name for _, name in rank_devices).items())
        log.info(
            f"ranks:      {context.world.size} on {_count(nodes, 'node')}: {devices}, over {context.world.backend}"
        )
        log.info(f"training:   ZeRO-{context.deepspeed.stage}, {context.precision}, into {context.run.path}")
        for warning in hardware_warnings(Counter(host for host, _ in rank_devices), gpus, context.world.backend):
            log.warning(warning)
        _describe_data(context)
        _describe_batch(context, first_update)
        _describe_changes(context)
        if base := context.resolved.base:
            _describe_base(context, base)
        peak = (
            f"{peak_teraflops:,.4g} TFLOP/s over all ranks" if peak_teraflops else "unknown; set train.peak_teraflops"
        )
        log.info(f"peak:       {peak}")


def hardware_warnings(ranks: Mapping[str, int], gpus: Mapping[str, int], backend: str) -> Iterator[str]:
    """Yield a warning for each way in which a job wastes its hardware. `ranks` and `gpus` are counts by node."""
    if (asked := int(os.environ.get("SLURM_NTASKS") or 0)) > sum(ranks.values()):
        yield f"Slurm gave this job {asked} tasks, but only {sum(ranks.values())} ranks run. Start them with srun."
    if idle := [f"{count - ranks[host]} of {count} on {host}" for host, count in gpus.items() if count > ranks[host]]:
        yield f"GPUs lie idle: {', '.join(idle)}. Start a rank for each."
    if any(gpus.values()) and backend != "nccl":
        yield "NCCL is missing, so the GPUs talk through gloo, which is much slower. Install a torch that has it."


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({_count(torch.get_num_threads(), 'thread')})"


def _count(number: int, noun: str) -> str:
    """Return a number with its noun, in the plural where it must be."""
    if number != 1:
        noun += "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}"


def _describe_data(context: TrainingContext) -> None:
    sampler = context.loader.sampler
    for number, source in enumerate(sampler.sources):
        totals = source.selection.totals
        name = f"{source.name}, {source.share:.1%} of the mix: " if context.recipe.data.sources else ""
        left_out = "".join(f"; {count:,} {reason}" for reason, count in totals.left_out.items())
        log.info(
            f"data:       {name}{_count(totals.clips, 'clip')}, {totals.milliseconds / 3.6e6:,.2f} hours, "
            f"{sampler.updates_per_epoch(number):,.1f} updates an epoch{left_out}"
        )
    if warning := idle_exclusions(sampler.sources, context.recipe.data):
        log.warning(warning)
    if context.recipe.data.min_quality is not None:
        for source in sampler.sources:
            if not source.selection.thresholds.has_quality():
                log.info(f"unfiltered: {source.name} has no scores, so data.min_quality leaves none of its clips out")
    limits = [*context.recipe.data.min.items(), *context.recipe.data.max.items()]
    for name in sorted({name for name, value in limits if value is not None}):
        for source in sampler.sources:
            if name not in source.selection.thresholds.editions:
                log.info(f"unfiltered: {source.name} has no {name}, so that limit leaves none of its clips out")
    rate = context.setup.mel.sample_rate
    for name, kind in context.setup.features.items():
        log.info(f"{name + ':':<11} {kind}")
    for warning in context.loader.reader.features.lacking(sampler.sources):
        log.warning(warning)
    if all(source.index.summary.has_audio for source in sampler.sources):
        log.info(f"audio:      {rate} Hz, with {upsampled_share(sampler.sources, rate):.1%} of it upsampled")
    if needs_vocoder(context.model_class, context.setup):
        _describe_vocoder(context)
    if reads_text(context.model_class):
        _describe_text(context)


def _describe_vocoder(context: TrainingContext) -> None:
    """Say how to get a better sound, if the model has only Griffin-Lim to speak with."""
    mel = context.setup.mel
    if not has_only_griffin_lim(context.recipe.vocoder.name, mel):
        return
    keys = [f"audio.{key}={value}" for key, value in asdict(mel).items() if value and key != "convention"]
    command = " ".join(["tts-ds train vocoder-mini data.path=SHARDS run.dir=VOCODER", *keys])
    log.info(f"vocoder:    Griffin-Lim, which sounds metallic. Run `{command}`, and speak with --vocoder VOCODER")


def _describe_text(context: TrainingContext) -> None:
    reads = f"phonemes ({voice})" if (voice := context.tokenizer.voice) else "letters"
    log.info(f"text:       {_count(context.tokenizer.size, 'token')} in the vocabulary, of {reads}")
    _describe_languages(context)
    if context.resumed and (new := context.tokenizer.symbols[Tokenizer(context.resumed.tokenizer).size :]):
        log.info(f"new tokens: {' '.join(map(repr, new))}")
    if unknown := context.tokenizer.unknown(context.symbols):
        listed = ", ".join(f"{symbol!r} x {count}" for symbol, count in unknown.items())
        fix = "fine-tune from this run" if context.resumed else "unset text.tokenizer"
        log.warning(f"the tokenizer lacks these symbols, so {fix} to keep them: {listed}")


def _describe_languages(context: TrainingContext) -> None:
    front_end, shares = context.tokenizer.front_end, language_shares(context.loader.sampler.sources)
    unstated = f"not stated, and taken for {front_end.language}" if front_end.language else "not stated"
    listed = ", ".join(f"{tag or unstated} ({share:.1%})" for tag, share in shares.items())
    log.info(f"languages:  {listed}; normaliser {front_end.normalizer}")
    sources, indexes = context.loader.sampler.sources, context.loader.reader.features.indexes
    if unsure := count_unsure(sources, context.recipe.data, front_end, indexes):
        log.info(f"unsure:     {describe_unsure(unsure)}")
    if front_end.normalizer in (spoken.STANDARD, spoken.NEMO) and "" in shares and not front_end.language:
        log.info(
            "Numbers are left as digits in clips of no known language. Set text.language to have them written out."
        )


def _describe_batch(context: TrainingContext, first_update: int) -> None:
    """Log the size of an update, from a few of the next ones, and warn if it is too small for the ranks."""
    sampler, packer, ranks = context.loader.sampler, context.loader.packer, context.world.size
    updates = [sampler.update(first_update + ahead).milliseconds for ahead in range(_SAMPLED_UPDATES)]
    by_rank = [[lengths[indexes] for indexes in context.loader.balanced(lengths, ranks)] for lengths in updates]
    count = round(sum(max(map(packer.count, update)) for update in by_rank) / len(by_rank))
    clips = round(sum(map(len, updates)) / len(updates))
    seconds = sum(int(lengths.sum()) for lengths in updates) / len(updates) / 1000
    log.info(
        f"batch:      about {seconds:,.0f} s in {_count(clips, 'clip')} an update, "
        f"as {_count(count, 'micro-batch')} a rank"
    )
    busiest = sum(max(map(context.loader.cost, update)) for update in by_rank)
    idle = 1 - sum(map(context.loader.cost, updates)) / (busiest * ranks)
    if idle > 0.15:
        log.warning(
            f"{clips} clips an update are too few for {ranks} ranks, which will be idle {idle:.0%} of the time. "
            "Raise data.batch_seconds or use fewer ranks."
        )
    if sampler.longest_milliseconds > packer.budget_milliseconds:
        log.warning(
            f"the longest clip ({sampler.longest_milliseconds / 1000:g} s) is over train.micro_batch_seconds, "
            "and gets a micro-batch of its own. If memory runs out, lower data.max_seconds."
        )


def _describe_base(context: TrainingContext, base: BaseWeights) -> None:
    """Log which weights, tokens and speakers a fine-tuning run takes from its base model."""
    report, mel, freeze = base.report, context.setup.mel, context.recipe.finetune.freeze
    log.info(f"source:     {context.recipe.finetune.source}, with {mel.n_mels} mels at {mel.sample_rate} Hz")
    log.info(f"weights:    {len(report.taken)} taken, {len(report.missing)} missing, {len(report.unused)} unused")
    for name in report.missing:
        log.info(f"missing:    {name} starts untrained")
    for name in report.unused:
        log.info(f"unused:     {name}")
    if new := context.tokenizer.symbols[base.base_model.tokenizer.size :]:
        log.info(f"new tokens: {' '.join(map(repr, new))}, added to {', '.join(report.grown)}")
    for change in base.changes(context.recipe):
        log.info(f"changed:    {change}")
    if freeze:
        frozen = sum(is_named(name, freeze) for name in (*report.taken, *report.missing))
        log.info(f"frozen:     {_count(frozen, 'weight')}, in {', '.join(freeze)}")
    if context.setup.speaker_names:
        log.info(f"speakers:   {len(base.speakers):,} of {context.setup.speakers:,} are the source's, by name")


def _describe_changes(context: TrainingContext) -> None:
    """Log what a DeepSpeed file, a resume or `run.branch_from` has changed or kept of the given recipe keys."""
    if context.recipe.data.retry_seconds >= context.recipe.cluster.stall_seconds:
        log.warning("cluster.stall_seconds is not above data.retry_seconds, so an outage would end the job unsaved.")
    for key, ours in context.deepspeed.ignored.items():
        log.warning(f"{key} in {context.deepspeed.name} is ignored; the recipe's {ours} decides it.")
    if taken := context.deepspeed.overrides():
        log.info(f"from file:  {' '.join(taken)}")
    if context.start.kind == "branch" and context.start.parent:
        log.info(f"branch of:  {context.start.parent.checkpoint}")
    if context.resumed:
        changes = "".join(f"; {change}" for change in context.resumed.recipe.changes_to(context.recipe).values())
        if differences := context.data.change_at(context.resumed.update + 1):
            log.info(f"new data:   {'; '.join(differences)}")
        log.info(f"resuming:   after update {context.resumed.update}{changes}")
        keys = config.flatten(context.recipe.to_dict())
        given = context.recipe.given.by_key()
        if kept := [key for key in given if key in keys and not config.is_same(keys[key], given[key])]:
            log.info(f"as saved:   {' '.join(f'{key}={config.as_text(keys[key])}' for key in kept)}")
