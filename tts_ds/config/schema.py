"""Defines the keys of a recipe. The comment on each field is its entry in docs/reference/recipe-keys.md."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tts_ds.config import bounded, flatten, nested


@dataclass(frozen=True)
class SourceConfig:
    """The keys of one corpus in a run that mixes several."""

    # This source's folder of shards, or its URL.
    path: str = ""
    # This source's share of the audio, relative to the other sources' weights.
    weight: float | None = bounded(None, above=0)


@dataclass(frozen=True)
class DataConfig:
    """The keys under `data.`, which choose the clips and say how they are batched and loaded."""

    # The folder of shards that `tts-ds prepare` wrote, or its URL.
    path: str = ""
    # Several corpora to mix, as data.sources.NAME.path and optionally data.sources.NAME.weight.
    sources: dict[str, SourceConfig] = field(default_factory=dict)
    # Sources without weights are mixed by their hours to the power of 1 / temperature.
    temperature: float = bounded(1.0, at_least=0.1)
    # Languages are mixed by their shares to the power of 1 / this, also within a source. Unset: their natural shares.
    language_temperature: float | None = bounded(None, at_least=0.1)
    # The codec, as named to `tts-ds encode`, whose stored codes the model reads. Unset: the shards' only one.
    codec: str | None = None
    # A file that lists clips to leave out, such as `tts-ds audit` writes.
    exclude: str | None = None
    # Seconds of audio in one update, over all ranks. Longer clips are left out.
    batch_seconds: float = bounded(600.0, above=0)
    # Shorter clips are left out.
    min_seconds: float = bounded(0.0, at_least=0)
    # Longer clips are left out.
    max_seconds: float = bounded(30.0, above=0)
    # Train only on clips in these languages. `en` includes `en-US`.
    languages: tuple[str, ...] = ()
    # The lowest quality of a clip that is kept: by a corpus's own column, or else by the score of data.min.quality.
    min_quality: float | None = field(default=None, metadata={"is_documented": False})
    # Leave out clips whose named score or numeric column is below this, as in data.min.quality=3. Clips without one
    # stay.
    min: dict[str, float | None] = field(default_factory=dict)
    # Leave out clips whose named score or numeric column is above this, as in data.max.wer=0.2.
    max: dict[str, float | None] = field(default_factory=dict)
    # Train on the duplicates that `tts-ds score` found, except copies of validation and test clips.
    keep_duplicates: bool = False
    # Also train on clips that have no transcript. This is for a model that reads no text, such as a vocoder.
    untranscribed: bool = False
    # The score or numeric column that a `flow` model is told for each clip, so that it can be asked for its cleanest.
    quality_score: str | None = None
    # An update is made of groups of similarly long clips, each with about this much audio.
    group_seconds: float = bounded(200.0, above=0)
    # How many adjacent clips of a shard are sampled together, so that one request reads them.
    neighbours: int = bounded(4, at_least=1, at_most=64)
    # Loader processes for each rank. With 0, the training thread loads. Unset: 2 to 6 beside a GPU, and two
    # threads on a CPU.
    workers: int | None = bounded(None, at_least=0)
    # How long a failed read is retried before the run saves and stops.
    retry_seconds: float = bounded(300.0, at_least=0)
    # The run saves and stops if more than this share of the last thousand clips is damaged.
    max_damaged_share: float = bounded(0.05, at_least=0, at_most=1)
    # Each node's folder for caching remote indexes and clips. Unset: ~/.cache/tts_ds.
    cache_dir: str | None = None
    # Disk space on each node for cached remote clips.
    cache_gigabytes: float = bounded(0.0, at_least=0)


@dataclass(frozen=True)
class AudioConfig:
    """The keys under `audio.`, which set the sample rate and the mel spectrogram."""

    # Clips are resampled to this rate. Unset: the shards' rate, which must then agree.
    sample_rate: int | None = bounded(None, at_least=1000)
    # Number of mel bins.
    n_mels: int = bounded(100, at_least=1)
    # Samples between mel frames. Unset: 20 ms.
    hop_length: int | None = bounded(None, at_least=1)
    # FFT size in samples. Unset: the first power of two that holds three hops.
    n_fft: int | None = bounded(None, at_least=16)
    # The highest mel frequency in hertz. Unset: half the sample rate.
    f_max: float | None = bounded(None, above=0)
    # Which vocoder's mel filters and frame positions to use.
    convention: Literal["vocos", "bigvgan"] = "vocos"


@dataclass(frozen=True)
class VocoderConfig:
    """The keys under `vocoder.`, which choose what turns mel spectrograms into sound."""

    # The vocoder: griffin-lim, vocos, bigvgan, a vocoder's run, a folder or a hub name. Unset: Vocos if the mels
    # suit it, else Griffin-Lim.
    name: str | None = None


@dataclass(frozen=True)
class TextConfig:
    """The keys under `text.`, which say how a text becomes tokens."""

    # A SentencePiece model file. Unset: a tokenizer is trained on the corpus.
    tokenizer: str | None = None
    # The espeak-ng voice, such as en-us, that turns texts into phonemes. A clip's own language overrules it.
    # `auto` uses phonemes if espeak-ng knows all the corpus's languages, and otherwise letters.
    phonemes: str | None = None
    # What writes out numbers, money and dates: `standard`, `nemo`, `none` or package.module:Class.
    normalizer: str = "standard"
    # The language for normalising clips that state none. Unset: that of the espeak-ng voice or the corpus.
    language: str | None = None
    # Sounds that transcripts write in square brackets, such as `[laugh,sigh]`. Each becomes one token.
    tags: tuple[str, ...] = ()
    # The kind of tokenizer to train.
    kind: Literal["char", "bpe", "unigram"] = "char"
    # Tokens in a bpe or unigram vocabulary. It grows if the corpus has more symbols.
    vocabulary_size: int = bounded(256, at_least=4)


@dataclass(frozen=True)
class FinetuneConfig:
    """The keys under `finetune.`, which start a run from a trained model's weights."""

    # The run, checkpoint, exported model or hub name whose EMA weights are fine-tuned.
    source: str | None = None
    # Modules or weights that fine-tuning leaves unchanged, by dotted name. `*` matches any characters.
    freeze: tuple[str, ...] = ()
    # A trained `flow` model, on whose own mels of the corpus a vocoder is tuned.
    acoustic_model: str | None = None


@dataclass(frozen=True)
class OptimizerConfig:
    """The keys under `optimizer.`, which set the optimizer and its learning rate."""

    # The optimizer. `muon` uses Muon for the hidden layers' matrices, and AdamW for the rest.
    name: Literal["adamw", "muon"] = "adamw"
    # Peak learning rate, for AdamW and Muon.
    learning_rate: float = bounded(1e-4, above=0)
    # Momentum for Muon.
    momentum: float = bounded(0.95, at_least=0, below=1)
    # Decay of AdamW's first moment.
    beta1: float = bounded(0.9, at_least=0, below=1)
    # Decay of AdamW's second moment.
    beta2: float = bounded(0.999, at_least=0, below=1)
    # The constant in AdamW's denominator.
    epsilon: float = bounded(1e-8, above=0)
    # Weight decay for matrices and kernels. Biases and norms have none.
    weight_decay: float = bounded(0.01, at_least=0)
    # The gradient's norm is clipped to this. 0 turns clipping off.
    clip_norm: float = bounded(1.0, at_least=0)
    # The learning rate's course after the warm-up of each training phase. `wsd` is constant, and then decays linearly.
    schedule: Literal["linear", "cosine", "constant", "wsd"] = "linear"
    # Length of the learning rate's linear warm-up, in updates.
    warmup_updates: int = bounded(1000, at_least=0)
    # Length of the `wsd` schedule's decay, in updates. Unset: a fifth of the training phase.
    decay_updates: int | None = bounded(None, at_least=1)
    # The learning rate at the end of a decay, as a fraction of the peak.
    final_share: float = bounded(0.0, at_least=0, at_most=1)


@dataclass(frozen=True)
class TrainConfig:
    """The keys under `train.`, which set the run's length and how its updates are computed."""

    # The length of the run and of its schedule, in optimizer steps.
    updates: int = bounded(100_000, at_least=1)
    # Save and exit after this update, without changing the schedule.
    stop_at: int | None = bounded(None, at_least=1)
    # Save and exit with status 75 once this job has run for so long.
    max_minutes: float | None = bounded(None, above=0)
    # Seed for the initial weights, the order of clips, and all noise.
    seed: int = bounded(0, at_least=0, below=2**63)
    # Precision of training. `auto` takes the fastest that every rank computes natively.
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    # The DeepSpeed configuration: zero0 to zero3, zero2-offload, zero3-offload, or a JSON file.
    deepspeed: str = "zero1"
    # The most audio, with padding, in one rank's forward pass. Gradient accumulation follows from it.
    micro_batch_seconds: float = bounded(200.0, above=0)
    # Compile the model's blocks with torch.compile. Unset: if the run is long enough to gain.
    compile: bool | None = None
    # Replay the model's layers from CUDA graphs, which spares the host but takes memory. Unset: wherever blocks
    # are compiled, under zero1 in bf16.
    cuda_graphs: bool | None = None
    # Recompute each block in the backward pass, for less memory and a third more work.
    activation_checkpointing: bool = False
    # Write a trace of a few early updates to RUN/profile.
    profile: bool = False
    # One rank's peak speed, for the MFU metric. Unset: from the data sheet of a known GPU.
    peak_teraflops: float | None = bounded(None, above=0)
    # Decay of the averaged (EMA) weights that synthesis uses: at most n / (n + 9) at update n. 0 turns them off.
    ema_decay: float = bounded(0.9999, at_least=0, below=1)
    # Updates between measurements of the validation loss. 0 turns them off.
    held_out_every: int = bounded(1000, at_least=0)
    # Skip an update whose loss or gradient is above its recent median by this many times the gap from median to 90th
    # percentile. 0 never skips.
    spike_threshold: float = bounded(20.0, at_least=0)
    # The run stops after this many updates in a row whose loss or gradient is not finite.
    max_skipped_in_a_row: int = bounded(10, at_least=1)


@dataclass(frozen=True)
class CheckpointConfig:
    """The keys under `checkpoint.`, which say when a run saves and which checkpoints it keeps."""

    # Updates between checkpoints. A run also saves when it ends.
    every: int = bounded(1000, at_least=1)
    # The longest time between checkpoints.
    every_minutes: float | None = bounded(60.0, above=0)
    # How many of the newest checkpoints are kept.
    keep: int = bounded(3, at_least=2)
    # Checkpoints at multiples of this update are kept for good.
    milestone_every: int | None = bounded(50_000, at_least=1)


@dataclass(frozen=True)
class ClusterConfig:
    """The keys under `cluster.`, which choose the device and set the job's timeouts."""

    # Where to train. `auto` takes a GPU if there is one, and refuses one that torch cannot use.
    device: Literal["auto", "cpu"] = "auto"
    # How long the ranks wait for each other at the start.
    rendezvous_seconds: float = bounded(600.0, at_least=1, at_most=1e6)
    # A job is ended after this long without progress. The default rises to stay 600 above data.retry_seconds.
    stall_seconds: float = bounded(900.0, at_least=1, at_most=1e6)


@dataclass(frozen=True)
class MonitorConfig:
    """The keys under `monitor.`, for the check that the model is learning its text."""

    # Check during training that the model uses its text: wrong texts must raise its loss.
    enabled: bool = True
    # When the model is not learning its text, `warn` and go on, or save and `stop` with status 3.
    on_failure: Literal["warn", "stop"] = "warn"
    # Validation clips in each check of whether the model uses its text. Every corpus gives at least 16, if it has them.
    clips: int = bounded(64, at_least=1)
    # Updates before the monitor may declare that the model ignores its text. Unset: one and a half warm-ups, and at
    # least 300.
    patience: int | None = bounded(None, at_least=1)
    # Speech samples made for the report at each check of the model's text use. Each corpus and language gets at least
    # one, up to 12.
    samples: int = bounded(2, at_least=0)


@dataclass(frozen=True)
class EvalConfig:
    """The keys under `eval.`, for scoring the model's speech during training."""

    # Updates between evaluations of speech. The last update has one too. Unset or 0: none.
    every: int | None = bounded(None, at_least=0)
    # Validation clips in each evaluation.
    clips: int = bounded(128, at_least=1)
    # The Whisper or CTC recogniser that measures error rates.
    asr: str | None = None
    # The model that measures speaker similarity: resemblyzer, an x-vector model, or none.
    speaker_model: str | None = "resemblyzer"
    # The model that predicts a mean opinion score (MOS): distillmos, or none.
    mos_model: str | None = "distillmos"
    # Prompt each evaluated clip with another clip of its speaker, if the model takes prompts.
    prompts: bool = True
    # Precision of the model in evaluation, and in the monitor's checks of text use and speech samples. `auto` is bf16
    # if training is, else fp32.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    # Read 42 as `four two`, in texts and transcriptions, before counting errors.
    spell_digits: bool = False
    # The language of the evaluated texts, such as en. Unset: each clip's own.
    language: str | None = None
    # The metric that chooses the best checkpoint, RUN/best. Unset: wer with a recogniser, and mcd without.
    best_by: (
        Literal["wer", "cer", "mcd", "energy_error", "duration_error", "speaker_similarity", "mos", "loss"] | None
    ) = None
    # Stop after this many evaluations in a row without a new best. With an error rate, MOS and speaker
    # similarity must also have stopped rising.
    patience: int | None = bounded(None, at_least=1)


@dataclass(frozen=True)
class WandbConfig:
    """The keys under `wandb.`, for logging to Weights & Biases."""

    # The Weights & Biases project. Setting it turns logging on.
    project: str | None = None
    # The W&B team or user that owns the project.
    entity: str | None = None
    # The run's name in W&B. Unset: its folder's name.
    name: str | None = None
    # Whether W&B uploads, or only writes files. Unset: as WANDB_MODE says, or online.
    mode: Literal["online", "offline"] | None = None
    # Upload each speech sample's real recording and transcript to W&B too.
    recordings: bool = False
    # The longest that training waits for W&B to finish.
    timeout_seconds: float = bounded(60.0, above=0)


@dataclass(frozen=True)
class TensorBoardConfig:
    """The keys under `tensorboard.`, for logging to TensorBoard."""

    # Write metrics and samples to RUN/tensorboard. This needs the extra `tensorboard`.
    enabled: bool = False
    # Write each speech sample's real recording to TensorBoard too.
    recordings: bool = False


@dataclass(frozen=True)
class RunConfig:
    """The keys under `run.`, which name the run's folder and say how this job may start in it."""

    # The folder for metrics and checkpoints. If it holds a run, that is resumed.
    dir: str = ""
    # `required` refuses to start unless there is a checkpoint to resume.
    resume: Literal["auto", "required"] = "auto"
    # Another run's checkpoint to go on from, with its optimizer, EMA, data position and keys.
    branch_from: str | None = None
    # Let a resumed run go on with other shards, filters, mix or batch size.
    allow_data_change: bool = False


@dataclass(frozen=True)
class Given:
    """The values that were given for a recipe, by dotted key and by where they were given. Defaults are left out."""

    # The name of the shipped recipe that was named or extended.
    shipped_name: str | None = None
    # The keys that the shipped recipe sets.
    shipped: Mapping[str, Any] = field(default_factory=dict)
    # The keys in the user's own recipe files.
    written: Mapping[str, Any] = field(default_factory=dict)
    # The keys on the command line.
    typed: Mapping[str, Any] = field(default_factory=dict)

    def by_key(self) -> dict[str, Any]:
        """Return every given value.

        The command line overrules the user's files, and those overrule the shipped recipe.
        """
        return {**self.shipped, **self.written, **self.typed}

    def by_user(self) -> set[str]:
        """Return the keys that the user set, in a recipe file of their own or on the command line."""
        return {*self.written, *self.typed}

    def stored(self) -> dict[str, Any]:
        """Return the user's own recipe keys for saving, so that a resume can tell which of them were edited since."""
        return {"shipped_name": self.shipped_name, "written": self.written}


@dataclass(frozen=True)
class Recipe:
    """The complete settings of a training run, by section."""

    # The model's `family`, which is a shipped name or package.module:Class, and that family's own keys.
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
    # Your own callbacks, as callbacks.NAME.class=package.module:Class and callbacks.NAME.FIELD=VALUE.
    callbacks: dict[str, dict[str, Any]] = field(default_factory=dict)
    given: Given = field(default_factory=Given, compare=False, repr=False, metadata={"is_key": False})

    @property
    def last_update(self) -> int:
        """The last update that this job is to make: `train.updates`, or `train.stop_at` if that is earlier."""
        return min(self.train.updates, self.train.stop_at or self.train.updates)

    def to_dict(self) -> dict[str, Any]:
        """Return every key's value by section, as run.json and checkpoints store them."""
        return {name: values for name, values in dataclasses.asdict(self).items() if name != "given"}

    def with_keys(self, keys: Mapping[str, Any]) -> "Recipe":
        """Return the recipe with these values for some dotted keys. They are not checked."""
        changes = nested(keys)
        model = {**self.model, **changes.pop("model", {})}
        sections = {name: dataclasses.replace(getattr(self, name), **values) for name, values in changes.items()}
        return dataclasses.replace(self, model=model, **sections)

    def changes_to(self, other: "Recipe") -> dict[str, str]:
        """Return a sentence such as "train.seed was 0 and is now 1" for each dotted key that differs in `other`."""
        # JSON turns tuples into lists, as it has done in a recipe that was stored.
        old, new = (flatten(json.loads(json.dumps(recipe.to_dict()))) for recipe in (self, other))
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        return {key: f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed}
