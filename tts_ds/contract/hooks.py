"""The optional methods of a `TrainableModel`, in two groups. The defaults suit a plain model trained from scratch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, ClassVar

from torch import Tensor, nn

from tts_ds.batch import Batch
from tts_ds.clip import Clip
from tts_ds.contract.setup import ModelSetup
from tts_ds.contract.training import GENERATOR, Phase, Step
from tts_ds.frozen import Frozen


class LazyWeights(Mapping[str, Tensor]):
    """Weights that are read as they are asked for, so that they need never all be in memory."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], Tensor]) -> None:
        self.shapes, self._read = shapes, read

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


class TrainingHooks(nn.Module):
    """Optional methods that tell the trainer what to optimize in each update, and what that work costs."""

    # True if the model strips a batch's padding, so that clips of unlike lengths cost it nothing.
    packs_clips: ClassVar[bool] = False
    # True if much of the work is on a segment of each clip, whatever its length. Ranks then get equally many clips.
    trains_on_segments: ClassVar[bool] = False

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        """Count the units, such as frames, by which the batch's losses are divided. This must not run the model."""
        return {"clips": len(batch), "frames": int(batch.frame_lengths.sum()), "tokens": int(batch.token_lengths.sum())}

    def parts(self) -> Mapping[str, Sequence[str]]:
        """Return, for each optimizer, such as `generator` or `discriminator`, the child modules that it trains."""
        return {GENERATOR: [name for name, _ in self.named_children()]}

    def phases(self, updates: int) -> Sequence[Phase]:
        """Return the training phases, each with fresh optimizers, of a run of this many updates, in order."""
        return [Phase("main")]

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        """Update buffers that depend on the whole batch, once an update, from the totals of `Output.sums`."""

    def metrics(self, sums: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Return further scalars to log with the update. The trainer calls this after `advance`."""
        return {}

    def blocks(self) -> Sequence[nn.Module]:
        """Return the repeated layers that do most of the work. The trainer may compile, rerun or gather each."""
        return ()

    def hidden_layers(self) -> Sequence[nn.Module]:
        """Return the modules whose matrices Muon steps, if not just the blocks. With none, it steps every matrix."""
        return self.blocks()

    def optional_modules(self) -> Sequence[nn.Module]:
        """Return the modules that later updates leave out on every rank, as those of a loss that has faded.

        They get no weight decay, which would wear them away meanwhile, and no other gradient waits for theirs.
        """
        return ()

    def half_precision_modules(self) -> Sequence[nn.Module]:
        """Return the modules that may run in bf16 outside training, while the rest of the model stays in fp32.

        They must take fp32 inputs. Leave out whatever decides durations or makes samples.
        """
        return ()

    def flops(self, batch: Batch, step: Step) -> float | None:
        """Count the useful floating-point operations of the batch's forward and backward passes, from its lengths."""
        return None

    @classmethod
    def attention_seconds(cls, config: Any, setup: ModelSetup) -> float | None:
        """Return the length of clip at which attention costs as much as all else. Ranks are balanced by it."""
        return None


class StartHooks(nn.Module):
    """Optional methods that the trainer calls as a run begins, resumes or starts from another model's weights."""

    # Keys under `model.` that a fine-tuning run takes in place of its source's or a shipped recipe's.
    keys_after_pretraining: ClassVar[Mapping[str, Any]] = {}
    # Keys under `model.` that a fine-tuning run takes from its source in place of a shipped recipe's.
    keys_of_base_model: ClassVar[Set[str]] = frozenset()
    # Child modules that never train. A run of a model that has some needs a finetune.source with all their weights.
    kept_from_base_model: ClassVar[Sequence[str]] = ()

    @classmethod
    def own_tokenizer(cls, config: Any) -> bytes | None:
        """Return a stored tokenizer for a new run to use, instead of one that is trained on the run's corpus."""
        return None

    @classmethod
    def completed_setup(cls, config: Any, setup: ModelSetup) -> ModelSetup:
        """Adjust the `ModelSetup` before a new run builds the model, for example to use fewer codebooks.

        The result is saved with the run.
        """
        return setup

    @classmethod
    def check_longest(cls, config: Any, setup: ModelSetup, clips: Iterable[Clip]) -> None:
        """Raise a UserError if the model cannot take the corpus's longest clips. They are read only when iterated."""
        return

    def fetch(self) -> None:
        """Load whatever training needs besides the weights. It is called as a run starts, so that it fails early."""
        for frozen in Frozen.within(self).values():
            frozen.module()

    def pretrained_weights(self, symbols: Sequence[str]) -> Mapping[str, Tensor]:
        """Return first values for some parameters and buffers of a new run, by name. `symbols` spells each token."""
        return {}

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, Any]:
        """Return keys under `model.` that a fine-tuning run of `updates` should change. None may change a shape.

        `knows_text` is false if the base model has missing or untrained weights, or lacks much of the corpus's
        alphabet.
        """
        return {}

    def taken_from(self, source: LazyWeights, config: Any) -> LazyWeights:
        """Return the base model's weights for fine-tuning, under this model's names. `config` is the base model's."""
        return source

    @classmethod
    def resuming_keys(cls, before: Any, now: Any, update: int) -> Mapping[str, Any]:
        """Return the keys under `model.` that a resume after `update` may change, with their values.

        `before` and `now` are the model's settings in the checkpoint and in the recipe. The keys may add weights.
        """
        return {}
