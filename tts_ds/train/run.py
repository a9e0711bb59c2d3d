"""Runs a training job: it checks the recipe, assembles the trainer and its callbacks, and trains."""

from collections.abc import Mapping
from contextlib import closing

from tts_ds.config.schema import Recipe
from tts_ds.contract import TextProbed
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.world import World
from tts_ds.runs.branch import Parent
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.lock import RunLock
from tts_ds.train.callbacks import Callback, Logger
from tts_ds.train.callbacks.evaluation import Evaluator
from tts_ds.train.callbacks.guards import DamageGuard, SkipGuard, UnseenTokens
from tts_ds.train.callbacks.loggers import JsonlLogger, ProgressLogger
from tts_ds.train.callbacks.mix import MixMeter
from tts_ds.train.callbacks.preemption import Preemption
from tts_ds.train.callbacks.profiler import Profiler
from tts_ds.train.callbacks.slow_rank import SlowRankWatch
from tts_ds.train.callbacks.stability import DivergenceWatch, SpikeGuard
from tts_ds.train.callbacks.tensorboard_logger import TensorBoardLogger
from tts_ds.train.callbacks.user import user_callbacks
from tts_ds.train.callbacks.validation import Validation
from tts_ds.train.callbacks.wandb_logger import WandbLogger
from tts_ds.train.metrics.banner import introduce
from tts_ds.train.metrics.mfu import Throughput, peak_teraflops
from tts_ds.train.start.build import build_context
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.start.evaluation import EVALUATION
from tts_ds.train.start.folder import open_folder
from tts_ds.train.trainer import Trainer


def train(recipe: Recipe, world: World, stop: StopRequest | None = None) -> None:
    """Start or resume a run. Every rank calls this."""
    with closing(RunLock(RunFolder(recipe.run.dir))) as lock:
        world.run_on_rank0(lambda: _lock_if_started(lock, recipe))
        added = world.run_on_all(lambda: user_callbacks(recipe.callbacks))
        _train(build_context(recipe, world, evaluates=True), added, lock, stop or StopRequest())


def _lock_if_started(lock: RunLock, recipe: Recipe) -> None:
    """Lock a folder that already holds a run, so that no other job changes it while it is read."""
    if not recipe.run.dir:
        return
    if recipe.run.branch_from:
        # Another run's folder is refused before its lock is touched.
        Parent.refuse_another_run(recipe.run.branch_from, RunFolder(recipe.run.dir))
    lock.take_if_started()


def _train(context: TrainingContext, added: Mapping[str, Callback], lock: RunLock, stop: StopRequest) -> None:
    recipe, world, start = context.recipe, context.world, context.start
    if start.update >= recipe.last_update:
        world.info(
            f"{start.run.path} is at update {start.update} already. Raise train.updates or train.stop_at to go on."
        )
        return
    evaluator = context.evaluator(stop)
    if reason := evaluator.reason_to_stop():
        world.info(reason)
        return
    peak = peak_teraflops(world, context.precision, recipe.train.peak_teraflops)
    spikes = SpikeGuard(recipe.train.spike_threshold)
    callbacks = _callbacks(context, peak, spikes, evaluator, added, stop)
    introduce(context, start.update + 1, peak)
    trainer = Trainer(
        world=world,
        run=start.run,
        loader=context.loader,
        build_module=context.train_module,
        callbacks=callbacks,
        checkpointer=context.checkpointer(),
        is_spike=spikes.is_spike,
        checkpoint=context.resumed,
        update=start.update,
        last_update=recipe.last_update,
        is_loss_new=context.changes_the_loss,
        has_user_callbacks=bool(added),
    )
    if start.kind == "branch":
        # With a checkpoint of its own, the branch no longer needs its parent.
        trainer.request_save()
    trainer.fit(lambda: open_folder(start, context.resolved, context.loader.reader, lock, world))
    world.info(f"saved {start.run.checkpoint(trainer.update)}")
    if trainer.update < recipe.last_update:
        world.info(str(trainer.stop_reason))


def _callbacks(
    context: TrainingContext,
    peak: float | None,
    spikes: SpikeGuard,
    evaluator: Evaluator,
    added: Mapping[str, Callback],
    stop: StopRequest,
) -> dict[str, Callback]:
    """Return the run's callbacks in the order of their calls, with their saved states loaded.

    A checkpoint keeps each one's state under its name, so the names must stay as they are.
    """
    recipe, world, start = context.recipe, context.world, context.start
    callbacks: dict[str, Callback] = {}
    if recipe.train.profile and world.is_main:
        callbacks["profiler"] = Profiler(range(start.update + 1, recipe.last_update + 1))

    # These judge the update. The first guard comes early, as it marks weights that must not be saved or evaluated.
    callbacks["throughput"] = Throughput(peak)
    callbacks["skipped_updates"] = SkipGuard(recipe.train.max_skipped_in_a_row)
    callbacks["spikes"] = spikes
    callbacks["mix"] = MixMeter(context.data.sampler.stream_shares())
    callbacks["divergence"] = DivergenceWatch()
    callbacks["slow_rank"] = SlowRankWatch()
    callbacks["damaged_clips"] = DamageGuard(recipe.data.max_damaged_share)
    callbacks["unseen_tokens"] = UnseenTokens(context.tokenizer.unseen)

    # These measure the model. The monitor follows the evaluation, so that it probes a run which is stopping early.
    callbacks["validation"] = Validation(recipe.train, context.validation_clips())
    callbacks[EVALUATION] = evaluator
    if issubclass(context.model_class, TextProbed):
        callbacks["monitor"] = world.run_on_all(context.text_monitor)
    callbacks |= {name: callback for name, callback in added.items() if not isinstance(callback, Logger)}

    # The loggers follow, so that they see every metric.
    callbacks["jsonl"] = JsonlLogger(context.data.changes)
    callbacks["progress"] = ProgressLogger()
    callbacks["wandb"] = WandbLogger(recipe.wandb)
    if recipe.tensorboard.enabled:
        callbacks["tensorboard"] = world.run_on_all(lambda: TensorBoardLogger(recipe.tensorboard))
    callbacks |= {name: callback for name, callback in added.items() if isinstance(callback, Logger)}
    callbacks["preemption"] = Preemption(stop, recipe.train.max_minutes)

    for name, callback in callbacks.items():
        if start.checkpoint and (state := start.checkpoint.callback_state(name)) is not None:
            callback.load_state_dict(state)
    return callbacks
