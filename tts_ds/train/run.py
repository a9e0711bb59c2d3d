"""A run from its recipe: the trainer, and its callbacks in the order in which they are called."""

from contextlib import closing
from functools import partial

from tts_ds.config.schema import Recipe
from tts_ds.contract import TextProbed
from tts_ds.distributed.signals import StopRequest
from tts_ds.distributed.world import World
from tts_ds.runs.branch import Parent
from tts_ds.runs.folder import RunFolder
from tts_ds.runs.lock import RunLock
from tts_ds.train.callbacks import Callback, Logger
from tts_ds.train.callbacks.checkpointer import Checkpointer
from tts_ds.train.callbacks.guards import DamageGuard, SkipGuard, UnseenTokens
from tts_ds.train.callbacks.loggers import JsonlLogger, ProgressLogger
from tts_ds.train.callbacks.mix import MixMeter
from tts_ds.train.callbacks.preemption import Preemption
from tts_ds.train.callbacks.profiler import Profiler
from tts_ds.train.callbacks.run_folder import FolderSetup
from tts_ds.train.callbacks.slow_rank import SlowRankWatch
from tts_ds.train.callbacks.stability import DivergenceWatch, SpikeGuard
from tts_ds.train.callbacks.tensorboard_logger import TensorBoardLogger
from tts_ds.train.callbacks.user import Agreement, user_callbacks
from tts_ds.train.callbacks.validation import Validation
from tts_ds.train.callbacks.wandb_logger import WandbLogger
from tts_ds.train.metrics.banner import introduce
from tts_ds.train.metrics.mfu import Throughput, peak_teraflops
from tts_ds.train.start.build import build_context
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.trainer import Trainer


def train(recipe: Recipe, world: World, stop: StopRequest | None = None) -> None:
    """Start or resume a run. Every rank calls this."""
    with closing(RunLock(RunFolder(recipe.run.dir))) as lock:
        world.run_on_rank0(lambda: _take_if_started(lock, recipe) if recipe.run.dir else None)
        _train(build_context(recipe, world), lock, stop or StopRequest())


def _take_if_started(lock: RunLock, recipe: Recipe) -> None:
    if recipe.run.branch_from:
        # Another run's folder is refused before its lock is touched.
        Parent.to_start_from(recipe.run.branch_from, RunFolder(recipe.run.dir))
    lock.take_if_started()


def _train(context: TrainingContext, lock: RunLock, stop: StopRequest) -> None:
    recipe, world, run, resumed = context.recipe, context.world, context.run, context.resumed
    done, last = resumed.update if resumed else 0, min(recipe.train.updates, recipe.train.stop_at or 2**63)
    peak = peak_teraflops(world, context.precision, recipe.train.peak_teraflops)
    evaluator, own = context.evaluator(stop), world.run_on_all(lambda: user_callbacks(recipe.callbacks))
    tensorboard = partial(TensorBoardLogger, recipe.tensorboard)
    callbacks: dict[str, Callback] = {
        "folder": FolderSetup(recipe, lock, context.loader.reader, context.parent),
        "profiler": Profiler(range(done + 1, last + 1) if recipe.train.profile and world.is_main else range(0)),
        "throughput": Throughput(peak),
        "skipped_updates": SkipGuard(recipe.train.max_skipped_in_a_row),
        "spikes": SpikeGuard(recipe.train.spike_threshold),
        "mix": MixMeter(context.data.sampler.stream_shares()),
        "divergence": DivergenceWatch(),
        "slow_rank": SlowRankWatch(),
        "damaged_clips": DamageGuard(recipe.data.max_damaged_share),
        "unseen_tokens": UnseenTokens(context.tokenizer.unseen),
        "validation": Validation(recipe.train, context.validation_clips()),
        "evaluation": evaluator,
        **({"monitor": world.run_on_all(context.text_monitor)} if issubclass(context.model_class, TextProbed) else {}),
        **{name: each for name, each in own.items() if not isinstance(each, Logger)},
        "jsonl": JsonlLogger(context.data.changes),
        "progress": ProgressLogger(),
        "wandb": WandbLogger(recipe.wandb),
        **({"tensorboard": world.run_on_all(tensorboard)} if recipe.tensorboard.enabled else {}),
        **{name: each for name, each in own.items() if isinstance(each, Logger)},
        **({"agreement": Agreement()} if own else {}),
        "preemption": Preemption(stop, recipe.train.max_minutes),
        "checkpointer": Checkpointer(recipe.checkpoint, context.tokenizer.model, context.describe),
    }
    for name, callback in callbacks.items():
        # A branch has none of the checkpoints that its parent's evaluations chose among.
        if resumed and resumed.state.get(name) is not None and not (context.is_new_branch and callback is evaluator):
            callback.load_state_dict(resumed.state[name])
    if done >= last:
        world.info(f"{run.path} is at update {done} already. Raise train.updates or train.stop_at to go on.")
        return
    if not evaluator.reason_to_stop():
        evaluator.load_models()
    if reason := evaluator.reason_to_stop():
        world.info(reason)
        return
    introduce(context, done + 1, peak)
    trainer = Trainer(world, run, context.loader, context.train_module, callbacks, resumed, done, last)
    trainer.is_loss_new, trainer.should_save = context.changes_the_loss, context.is_new_branch
    trainer.fit()
    world.info(f"saved {run.checkpoint(trainer.update)}")
    if trainer.update < last:
        world.info(str(trainer.stop_reason))
