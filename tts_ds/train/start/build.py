"""Prepares a job from its recipe: it finds the kind of start, resolves the recipe, and makes the loader."""

from tts_ds.config.schema import Recipe
from tts_ds.distributed.world import World
from tts_ds.errors import UserError
from tts_ds.models import build_model
from tts_ds.runs.checkpoint import Checkpoint
from tts_ds.train.checkpointing.growth import GrownCheckpoint
from tts_ds.train.engine.config import DeepSpeedConfig
from tts_ds.train.start.context import TrainingContext
from tts_ds.train.start.kind import Start, find_start
from tts_ds.train.start.recipe import Resolved, resolve
from tts_ds.train.start.setup import make_loader


def build_context(recipe: Recipe, world: World, evaluates: bool = False) -> TrainingContext:
    """Check a recipe against its shards and its run folder, and return all that training needs. Nothing is written.

    Every rank calls this. The evaluation is checked, and its models are loaded, only for a job that `evaluates`.
    """
    world.run_on_all(lambda: _check_run_dir(recipe))
    deepspeed = world.run_on_all(lambda: DeepSpeedConfig(recipe.train.deepspeed))
    world.run_on_all(lambda: deepspeed.check_keys(world))
    start = find_start(recipe, world)
    resolved = resolve(recipe, start, deepspeed, world, evaluates)
    loader = make_loader(resolved.recipe, start, resolved.data, resolved.inputs, world)
    resumed = world.run_on_all(lambda: _fitted_checkpoint(start, resolved))
    return TrainingContext(world, start, resolved, deepspeed, loader, resumed)


def _check_run_dir(recipe: Recipe) -> None:
    if not recipe.run.dir:
        raise UserError("run.dir is not set. Add run.dir=FOLDER, where checkpoints and metrics will go.")


def _fitted_checkpoint(start: Start, resolved: Resolved) -> Checkpoint | None:
    """Return the checkpoint to go on from, with initial values for any weights that new data or new keys have added."""
    recipe, inputs = resolved.recipe, resolved.inputs
    if start.checkpoint and (inputs.has_new_rows or inputs.has_new_keys):
        return GrownCheckpoint(start.checkpoint, lambda: build_model(recipe.model, inputs.setup, recipe.train.seed))
    return start.checkpoint
