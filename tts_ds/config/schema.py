"""The keys of a recipe. docs/reference/recipe-keys.md is made from the comments on their fields."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tts_ds.config import bounded, flatten


@dataclass(frozen=True)
class SourceConfig:
    # Its folder of shards, or that folder's URL.
    path: str = ""
    # Its share of the audio, relative to the other sources' weights.
    weight: float | None = bounded(None, above=0)


@dataclass(frozen=True)
class DataConfig:
    # The folder that `tts-ds prepare` wrote, or its URL.
    path: str = ""
    # Or several, as data.sources.NAME.path and optionally data.sources.NAME.weight.
    sources: dict[str, SourceConfig] = field(default_factory=dict)
    # Sources without weights are mixed by their hours to the power of 1 / temperature.
    temperature: float = bounded(1.0, at_least=0.1)
    # Then languages are mixed by their shares to the power of 1 / this, also within a source. Unset: as they come.
    language_temperature: float | None = bounded(None, at_least=0.1)
    # Whose codes a model of codes reads, as named to `encode`. Unset: the only ones that the shards have.
    codec: str | None = None
    # A list of clips to leave out, such as `tts-ds audit` writes.
    exclude: str | None = None
    # Audio in one update, over all ranks and micro-batches. Longer clips are left out.
    batch_seconds: float = bounded(600.0, above=0)
    # Clips outside these lengths are left out and counted.
    min_seconds: float = bounded(0.0, at_least=0)
    max_seconds: float = bounded(30.0, above=0)
    # Keep only clips in these languages. `en` takes in `en-US`.
    languages: tuple[str, ...] = ()
    # The lowest quality of a clip that is kept: by a corpus's own column, or else by the score of data.min.quality.
    min_quality: float | None = field(default=None, metadata={"is_documented": False})
    # The same for any score or numeric column, as in data.min.mos=3.5 and data.max.wer=0.2. Clips without one stay.
    min: dict[str, float | None] = field(default_factory=dict)
    max: dict[str, float | None] = field(default_factory=dict)
    # Train on the copies that `tts-ds score` has found. Those of validation and test clips never are.
    keep_duplicates: bool = False
    # An update is made of groups of clips of similar length, each about this long.
    group_seconds: float = bounded(200.0, above=0)
    # Clips that lie side by side in a shard and travel together, so that one request reads them all.
    neighbours: int = bounded(4, at_least=1, at_most=64)
    # Processes that read and decode ahead for each rank. With 0, the training thread does it.
    # Unset: 2 to 6 beside a GPU, by the rank's cores, and two threads on a CPU.
    workers: int | None = bounded(None, at_least=0)
    # How long a read is tried again before the run saves and stops.
    retry_seconds: float = bounded(300.0, at_least=0)
    # More damage than this among the last thousand clips, and the run saves and stops.
    max_damaged_share: float = bounded(0.05, at_least=0, at_most=1)
    # A folder on each node, for the indexes of remote shards and for cached clips. Unset: ~/.cache/tts_ds.
    cache_dir: str | None = None
    # The room for cached clips there.
    cache_gigabytes: float = bounded(0.0, at_least=0)


@dataclass(frozen=True)
class AudioConfig:
    # Clips are resampled to it. Unset: the rate of the shards, which must then agree.
    sample_rate: int | None = bounded(None, at_least=1000)
    # Mel bins.
    n_mels: int = bounded(100, at_least=1)
    # In samples. Unset: a hop of 20 ms, and the first power of two that holds three hops.
    hop_length: int | None = bounded(None, at_least=1)
    n_fft: int | None = bounded(None, at_least=16)
    # The highest mel frequency in hertz, if it is below half the sample rate.
    f_max: float | None = bounded(None, above=0)
    # Whose mels these are. The two vocoders differ in their filters and in where their frames lie.
    convention: Literal["vocos", "bigvgan"] = "vocos"


@dataclass(frozen=True)
class VocoderConfig:
    # griffin-lim, vocos, bigvgan, a folder or a hub name. Unset: Vocos if the mels are its own, else Griffin-Lim.
    name: str | None = None


@dataclass(frozen=True)
class TextConfig:
    # A SentencePiece model file. Unset: one is trained on the corpus when the run starts.
    tokenizer: str | None = None
    # An espeak-ng voice, such as en-us, turns texts into phonemes first. A clip's own language overrules it.
    # `auto` takes phonemes if the corpus's languages are known and espeak-ng reads them all, and else letters.
    phonemes: str | None = None
    # `standard` writes out numbers, money and dates. Or `nemo`, `none`, or your own as package.module:Class.
    normalizer: str = "standard"
    # For normalising clips that state no language. Unset: the voice's, the only one stated, or what the texts show.
    language: str | None = None
    # Sounds that the corpus writes in square brackets, such as `[laugh,sigh]`. Each becomes a single token.
    tags: tuple[str, ...] = ()
    # The kind of SentencePiece model to train.
    kind: Literal["char", "bpe", "unigram"] = "char"
    # For bpe and unigram. It grows if the corpus has more symbols than this.
    vocabulary_size: int = bounded(256, at_least=4)


@dataclass(frozen=True)
class FinetuneConfig:
    # The run, checkpoint, bundle or hub name whose averaged weights the run starts from.
    source: str | None = None
    # Modules or weights that stay as the source has them, by dotted name. `*` stands for any characters.
    freeze: tuple[str, ...] = ()


@dataclass(frozen=True)
class OptimizerConfig:
    # `muon` steps the matrices of the model's blocks with Muon, and the rest with AdamW.
    name: Literal["adamw", "muon"] = "adamw"
    # The peak rate of both.
    learning_rate: float = bounded(1e-4, above=0)
    # Muon's.
    momentum: float = bounded(0.95, at_least=0, below=1)
    # AdamW's.
    beta1: float = bounded(0.9, at_least=0, below=1)
    beta2: float = bounded(0.999, at_least=0, below=1)
    epsilon: float = bounded(1e-8, above=0)
    # Applied to matrices and kernels, not to biases and norms.
    weight_decay: float = bounded(0.01, at_least=0)
    # The gradient's norm is clipped to this. 0 turns clipping off.
    clip_norm: float = bounded(1.0, at_least=0)
    # The learning rate after a linear warm-up. Each phase runs both from its start.
    # `wsd` is warm-up, stable, decay: constant, and then linear for the last `decay_updates`.
    schedule: Literal["linear", "cosine", "constant", "wsd"] = "linear"
    # It also sets the pace at which the rate follows a change on a resume.
    warmup_updates: int = bounded(1000, at_least=0)
    # For `wsd`. Unset: a fifth of the updates.
    decay_updates: int | None = bounded(None, at_least=1)
    # Where a decay ends, as a fraction of the learning rate.
    final_share: float = bounded(0.0, at_least=0, at_most=1)


@dataclass(frozen=True)
class TrainConfig:
    # The length of the run and of its schedule.
    updates: int = bounded(100_000, at_least=1)
    # Save and exit after this update.
    stop_at: int | None = bounded(None, at_least=1)
    # Save and exit, with status 75, once this start has run for so long.
    max_minutes: float | None = bounded(None, above=0)
    # It decides the initial weights, the order of clips, and all noise.
    seed: int = bounded(0, at_least=0, below=2**63)
    # `auto` takes the fastest that every rank computes natively.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    # zero0 to zero3, zero2-offload, zero3-offload, or a JSON file. Up to zero1, gradients travel once an update.
    deepspeed: str = "zero1"
    # The most audio, padding included, in one micro-batch on one rank. The accumulation follows from it.
    micro_batch_seconds: float = bounded(200.0, above=0)
    # Whether torch.compile fuses the model's blocks. Unset: where the run is long enough to gain by it.
    compile: bool | None = None
    # Whether a GPU replays the model's stacks of layers from CUDA graphs, which spares the host and takes memory.
    # Unset: wherever the blocks are compiled, under zero1 in bf16.
    cuda_graphs: bool | None = None
    # Keep only each block's input, and compute the block again for its gradient: less memory, a third more work.
    activation_checkpointing: bool = False
    # Write a trace of a few updates to RUN/profile, soon after this start.
    profile: bool = False
    # One rank's peak speed, for the MFU. Unset: that of its GPU's data sheet, if it is a known one.
    peak_teraflops: float | None = bounded(None, above=0)
    # Of the EMA weights that synthesis uses. At update n it is at most n / (n + 9). 0 turns the EMA off.
    ema_decay: float = bounded(0.9999, at_least=0, below=1)
    # Updates between measurements of the validation loss. 0 turns them off.
    held_out_every: int = bounded(1000, at_least=0)
    # An update is skipped if its loss or gradient is this many spreads above what is usual for its sources. 0: never.
    spike_threshold: float = bounded(20.0, at_least=0)
    # This many updates in a row that are not finite stop the run.
    max_skipped_in_a_row: int = bounded(10, at_least=1)


@dataclass(frozen=True)
class CheckpointConfig:
    # Updates between checkpoints. A run also saves when it ends.
    every: int = bounded(1000, at_least=1)
    # And at least this often by the clock.
    every_minutes: float | None = bounded(60.0, above=0)
    # The newest few stay, and so does every update that is a multiple of `milestone_every`.
    keep: int = bounded(3, at_least=2)
    milestone_every: int | None = bounded(50_000, at_least=1)


@dataclass(frozen=True)
class ClusterConfig:
    # `auto` takes a GPU where there is one, and refuses one that torch cannot use.
    device: Literal["auto", "cpu"] = "auto"
    # How long the ranks wait for each other at the start.
    rendezvous_seconds: float = bounded(600.0, at_least=1, at_most=1e6)
    # How long the job may go without progress before it is ended, naming the rank at fault.
    # Unless it is set, it stays 600 above a longer data.retry_seconds.
    stall_seconds: float = bounded(900.0, at_least=1, at_most=1e6)


@dataclass(frozen=True)
class MonitorConfig:
    # Whether the text is probed.
    enabled: bool = True
    # On `not_learning`: go on with a warning, or save and exit with status 3.
    on_failure: Literal["warn", "stop"] = "warn"
    # Validation clips that each probe uses. Every source gives at least 16, if it has them.
    clips: int = bounded(64, at_least=1)
    # Updates before a failure can be called. Unset: one and a half warm-ups, and at least 300.
    patience: int | None = bounded(None, at_least=1)
    # Texts that each probe speaks, for the report and W&B. At least one of each source and language, up to 12.
    samples: int = bounded(2, at_least=0)


@dataclass(frozen=True)
class EvalConfig:
    # Updates between evaluations of speech. The last update has one too. Unset or 0: none.
    every: int | None = bounded(None, at_least=0)
    # Validation clips in each.
    clips: int = bounded(128, at_least=1)
    # A Whisper or CTC model for the error rates.
    asr: str | None = None
    # For speaker similarity: resemblyzer, an x-vector model, or none.
    speaker_model: str | None = "resemblyzer"
    # For a predicted mean opinion score (MOS): distillmos, or none.
    mos_model: str | None = "distillmos"
    # Whether each clip is prompted with another validation clip of its speaker, where the model takes prompts.
    prompts: bool = True
    # Precision of the model in evaluation, probes and samples. `auto` is bf16 if the run trains in it, else fp32.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    # As the flags of `tts-ds eval`.
    spell_digits: bool = False
    language: str | None = None
    # The metric that chooses RUN/best. Unset: wer with a recogniser, and mcd without.
    best_by: (
        Literal["wer", "cer", "mcd", "energy_error", "duration_error", "speaker_similarity", "mos", "loss"] | None
    ) = None
    # The run stops early after this many evaluations in a row without a new best. Beside an error rate, naturalness
    # and speaker similarity must also have stopped rising.
    patience: int | None = bounded(None, at_least=1)


@dataclass(frozen=True)
class WandbConfig:
    # Naming a project turns Weights & Biases on.
    project: str | None = None
    # The team.
    entity: str | None = None
    # Unset: the name of the run's folder.
    name: str | None = None
    # Unset: as WANDB_MODE says, or online.
    mode: Literal["online", "offline"] | None = None
    # Whether each sample's real recording and transcript are uploaded with it.
    recordings: bool = False
    # The longest that training waits for W&B to finish.
    timeout_seconds: float = bounded(60.0, above=0)


@dataclass(frozen=True)
class TensorBoardConfig:
    # Whether metrics and samples go to RUN/tensorboard. It needs the extra `tensorboard`.
    enabled: bool = False
    # Whether each sample's real recording goes into the event files with it.
    recordings: bool = False


@dataclass(frozen=True)
class RunConfig:
    # Where metrics and checkpoints go. A folder that holds a run is resumed.
    dir: str = ""
    # `required` fails unless there is a checkpoint to go on from.
    resume: Literal["auto", "required"] = "auto"
    # A checkpoint of another run, from which this one goes on, with its optimizer, EMA, data position and keys.
    branch_from: str | None = None
    # Lets a resumed run go on with other shards, filters, mix or batch.
    allow_data_change: bool = False


@dataclass(frozen=True)
class Given:
    """Where a recipe's values came from, by dotted key. The defaults are not among them."""

    # The shipped recipe that was named or extended, and its keys.
    shipped_name: str | None = None
    shipped: Mapping[str, Any] = field(default_factory=dict)
    # In the user's own files, and on the command line.
    written: Mapping[str, Any] = field(default_factory=dict)
    typed: Mapping[str, Any] = field(default_factory=dict)

    def by_key(self) -> dict[str, Any]:
        return {**self.shipped, **self.written, **self.typed}

    def by_user(self) -> set[str]:
        """Return the keys that the user set, in a recipe file of their own or on the command line."""
        return {*self.written, *self.typed}

    def stored(self) -> dict[str, Any]:
        """What a later start needs, to tell which lines of the recipe have changed."""
        return {"shipped_name": self.shipped_name, "written": self.written}


@dataclass(frozen=True)
class Recipe:
    # `family` is a shipped name or package.module:Class. The other keys are the family's own.
    model: dict[str, Any] = field(default_factory=dict)
    data: DataConfig = DataConfig()
    audio: AudioConfig = AudioConfig()
    vocoder: VocoderConfig = VocoderConfig()
    text: TextConfig = TextConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    cluster: ClusterConfig = ClusterConfig()
    monitor: MonitorConfig = MonitorConfig()
    eval: EvalConfig = EvalConfig()
    wandb: WandbConfig = WandbConfig()
    tensorboard: TensorBoardConfig = TensorBoardConfig()
    run: RunConfig = RunConfig()
    # Your own, as callbacks.NAME.class=package.module:Class, and callbacks.NAME.FIELD for a dataclass's fields.
    callbacks: dict[str, dict[str, Any]] = field(default_factory=dict)
    given: Given = field(default_factory=Given, compare=False, repr=False, metadata={"is_key": False})

    @property
    def last_update(self) -> int:
        """The last update that this start is to make."""
        return min(self.train.updates, self.train.stop_at or self.train.updates)

    def to_dict(self) -> dict[str, Any]:
        """Return every key's value by section, as run.json and checkpoints store them."""
        return {name: values for name, values in dataclasses.asdict(self).items() if name != "given"}

    def changes_to(self, other: "Recipe") -> dict[str, str]:
        """Return a sentence such as "train.seed was 0 and is now 1" for each dotted key that differs in `other`."""
        # JSON turns tuples into lists, as it has done in a recipe that was stored.
        old, new = (flatten(json.loads(json.dumps(recipe.to_dict()))) for recipe in (self, other))
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        return {key: f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed}
