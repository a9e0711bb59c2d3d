"""An evaluation from start to end. The ranks take a chunk of clips each in every round, and share their scores."""

import json
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import cache, partial

from tts_ds.audio.decode import AudioError
from tts_ds.config.schema import ClusterConfig, EvalConfig
from tts_ds.contract import TrainableModel, Vocodes
from tts_ds.data.prepare.skipped import as_text
from tts_ds.distributed.rendezvous import join_world
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.evaluation import results
from tts_ds.evaluation.cache import ScoreCache
from tts_ds.evaluation.cases import Case, Listed
from tts_ds.evaluation.cloning import TrainingHistory
from tts_ds.evaluation.copy_synthesis import CopyScorer
from tts_ds.evaluation.corpus import list_clips, with_default_clips
from tts_ds.evaluation.models import EvalModels, EvalModelSettings, named
from tts_ds.evaluation.options import Options
from tts_ds.evaluation.scoring import Scorer, Scores, Skipped, chunk_size, local_chunks, some_cases
from tts_ds.inference.loading import open_model
from tts_ds.inference.synthesizer import Synthesizer
from tts_ds.models import family_class
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.runs.folder import RunFolder
from tts_ds.text.phonetics.voices import UnreadableTextError
from tts_ds.utils.console import clock, log, print_result

_SECONDS_BETWEEN_REPORTS = 30
_SYMBOLS_SHOWN = 20
_MODELS = ("asr", "speaker_model", "mos_model")
# The other ranks wait while the first downloads a recogniser of several gigabytes.
_PATIENCE_SECONDS = 7200


def evaluate(options: Options) -> None:
    """Speak and score the clips that the options name, and print the result. Every rank calls this."""
    cluster = ClusterConfig(device=options.device, stall_seconds=_PATIENCE_SECONDS)
    # Where accelerate is installed, transformers imports DeepSpeed, which prints.
    with redirect_stdout(sys.stderr), join_world(cluster) as world:
        model_path = world.run_on_rank0(lambda: _pinned(options.model))
        history = cache(lambda: _history_of(model_path))
        options = world.run_on_rank0(lambda: with_default_clips(options, lambda: history().shards))
        listed = world.run_on_rank0(lambda: list_clips(options))
        cases = world.run_on_all(lambda: _some_readable(listed))
        model = world.run_on_all(lambda: _load(model_path, options, world))
        if isinstance(model, Synthesizer):
            world.run_on_all(partial(_check_languages, model, cases, options, world))
            if options.held_out and model.model.takes_prompts():
                listed = world.run_on_rank0(lambda: list_clips(options, history()))
                cases = world.run_on_all(lambda: _some_readable(listed))
        defaults = {
            name: getattr(EvalConfig, name) for name in ("speaker_model", "mos_model") if not getattr(options, name)
        }
        models = {name: named(defaults.get(name) or getattr(options, name)) for name in _MODELS}
        settings = EvalModelSettings(spell_digits=options.spell_digits, language=options.language, **models)
        eval_models = EvalModels.on_every_rank(world, settings, optional=defaults)
        facts: dict[str, object] = {"model": model_path, "held_out": options.held_out}
        facts |= {name: getattr(eval_models.settings, name) for name in _MODELS}
        if not (any(map(facts.get, _MODELS)) or any(case.recording or case.coded for case in cases)):
            raise world.logged(UserError(f"{options.corpus} has no recordings to compare with. Name an --asr."))
        eval_models.to(world.device)
        prompts = "with prompts" if any(case.prompt or case.prompt_case for case in cases) else "without a prompt"
        world.info(f"evaluating {model_path} on {len(listed):,} clips of {options.corpus}, {prompts}")
        if note := eval_models.assume_language_of(cases):
            world.info(note)
        scorer = world.run_on_all(lambda: _scorer(model, eval_models, listed, cases, options, world))
        scores = _score_all(scorer, len(listed), world)
        world.run_on_rank0(lambda: _check_skipped(scores.skipped, len(listed)))
    if world.is_main:
        report = json.dumps(results.as_object(scores) | facts) if options.json else results.as_table(scores)
        print_result(report)


def _pinned(model: str) -> str:
    """Resolve a run or a link to one checkpoint, so that all ranks load the same even if the run saves meanwhile."""
    run = RunFolder(model)
    if run.saved():
        return str(Checkpoint.find(model).path)
    return str(run.path.resolve()) if run.path.is_symlink() else model


def _load(path: str, options: Options, world: World) -> Synthesizer | TrainableModel:
    """Load a model that speaks, or else a vocoder."""
    if not issubclass(family_class(open_model(path, weights=False).recipe.model["family"]), Vocodes):
        return Synthesizer.load(path, world.device, options.vocoder, options.precision)
    if options.vocoder:
        raise UserError(f"{options.model} is a vocoder itself. Leave out --vocoder.")
    return open_model(path).model(world.device)


def _scorer(
    model: Synthesizer | TrainableModel,
    eval_models: EvalModels,
    listed: Sequence[Listed],
    cases: Sequence[Case],
    options: Options,
    world: World,
) -> Scorer | CopyScorer:
    if not isinstance(model, Synthesizer):
        return CopyScorer(model, eval_models, listed, options.seed)
    _warn_of_missing_symbols(model, cases, options, world)
    cache = ScoreCache(eval_models, model.tokenizer.front_end, world.device)
    return Scorer(model, eval_models, listed, options.seed, cache)


def _history_of(model: str) -> TrainingHistory:
    stored = open_model(model)
    return TrainingHistory(stored.trained_on, stored.is_fine_tuned)


def _check_languages(synthesizer: Synthesizer, cases: Sequence[Case], options: Options, world: World) -> None:
    """Warn of languages that the model was not trained on. They are not refused, as they can be worth a try."""
    if not synthesizer.languages:
        return
    for language in sorted({case.language or options.language or "" for case in cases}):
        if objection := synthesizer.objection_to(language):
            world.warn(objection)


def _some_readable(listed: Sequence[Listed]) -> list[Case]:
    """Read a few of the clips, so that a corpus without its audio is refused before any model is loaded."""
    if cases := some_cases(listed):
        return cases
    try:
        return [listed[0].read()]
    except AudioError as error:
        example = as_text(f"{listed[0].name}: {error.detail}")
        raise UserError(f"The clips cannot be read. The first is at {example}. Fix the list or its files.") from error


def _warn_of_missing_symbols(synthesizer: Synthesizer, cases: Sequence[Case], options: Options, world: World) -> None:
    tokenizer = synthesizer.tokenizer
    symbols: Counter[str] = Counter()
    for case in cases:
        with suppress(UnreadableTextError):
            symbols.update(tokenizer.spelled(case.text, case.language or options.language or ""))
    if missing := list(tokenizer.missing(symbols)):
        shown = ", ".join(map(repr, missing[:_SYMBOLS_SHOWN]))
        world.warn(f"The texts have symbols that the model never saw and cannot say, such as {shown}.")


def _score_all(scorer: Scorer | CopyScorer, clips: int, world: World) -> Scores:
    """Score all clips, a chunk on each rank at a time, and return everyone's scores on every rank."""
    scores = Scores()
    started = reported = time.monotonic()
    size = world.run_on_rank0(lambda: chunk_size(clips, world.device))
    for indexes in local_chunks(clips, world, size):
        scores.add(world.gather(world.run_on_all(partial(scorer.score, indexes))))
        if (now := time.monotonic()) - reported > _SECONDS_BETWEEN_REPORTS:
            done, reported = len(scores.speech) + len(scores.skipped), now
            world.info(f"clip {done:,}/{clips:,}, {clock((now - started) / done * (clips - done))} left")
    return scores


def _check_skipped(skipped: Sequence[Skipped], clips: int) -> None:
    """Warn of the clips that were skipped, or raise UserError if they are more than half of all."""
    counts = Counter(clip.reason for clip in skipped)
    lines = [
        as_text(f"{count} {reason}, such as {next(clip.detail for clip in skipped if clip.reason == reason)}")
        for reason, count in counts.most_common()
    ]
    summary = f"{len(skipped):,} of {clips:,} clips were skipped"
    if 2 * len(skipped) > clips:
        raise UserError("\n  ".join([f"{summary}, so the rest would not stand for the corpus. Fix these:", *lines]))
    if skipped:
        log.warning("\n  ".join([f"{summary}:", *lines]))
