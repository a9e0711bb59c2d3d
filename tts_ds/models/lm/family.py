"""The lm family: its losses, its pretrained weights, and how it speaks. The comments in config.py explain its keys."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tts_ds.audio.codecs import codec_of
from tts_ds.batch import Batch, Draws, language_id
from tts_ds.clip import FEATURES, Clip
from tts_ds.contract import (
    Family,
    LazyWeights,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Phase,
    Request,
    SpeakOptions,
    Speech,
    Step,
    or_default,
)
from tts_ds.errors import UserError
from tts_ds.features import CODES
from tts_ds.models.lm import architecture, backbone, weights
from tts_ds.models.lm.config import LMConfig
from tts_ds.models.lm.layouts import layout_of
from tts_ds.models.lm.sampling import SPARE_DRAWS, Generation, Sampled, Sampling
from tts_ds.models.lm.sequence import MARKS_A_CLIP, NO_LANGUAGE, Sequences
from tts_ds.nn.packing import Packing
from tts_ds.text.hub_tokenizer import HubTokenizer

_BACKBONE = "backbone."
_NEW_TABLES = ("marks.weight", "layout.embedding.weight")
# A stream gets new codes each time that this much more speech has been made.
_STEP_SECONDS = 0.5
_SPARE_SECONDS = 1


class LM(MixesVoices, Family):
    """A causal language model that continues a text with a codec's codes."""

    Config = LMConfig
    inputs = frozenset({"tokens", "language", FEATURES + CODES})
    packs_clips = True
    keeps_prompts_pace = True
    config: LMConfig

    def __init__(self, config: LMConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self.codes = setup.features[CODES]
        shape = architecture.parsed(setup.architecture, setup.vocabulary_size)
        self.backbone = backbone.build(shape, will_be_loaded=config.loads_weights)
        table = self.text_embedding()
        if config.lora_rank:
            weights.add_adapters(self.backbone, config)
            table.requires_grad_(not (config.backbone and config.keeps_tokenizer))
        self._frozen = tuple(name for name, weight in self.named_parameters() if not weight.requires_grad)
        self.marks = nn.Embedding(NO_LANGUAGE + 1 + len(setup.languages), table.embedding_dim)
        nn.init.normal_(self.marks.weight, std=0.02)
        self.layout = layout_of(config, table.embedding_dim, self.codes.channels, self.codes.codebook_size)
        layers = [(weight.numel(), weight.requires_grad) for layer in self.blocks() for weight in layer.parameters()]
        # A frozen weight has no gradient of its own to compute.
        self._row_flops = sum(size * (6 if trains else 4) for size, trains in layers)

    @classmethod
    def own_tokenizer(cls, config: LMConfig) -> bytes | None:
        if config.backbone and config.keeps_tokenizer:
            return HubTokenizer.of(architecture.source_of(config)).stored()
        return None

    @classmethod
    def completed_setup(cls, config: LMConfig, setup: ModelSetup) -> ModelSetup:
        if not (codes := setup.features.get(CODES)) or not codes.codebook_size:
            raise UserError("The shards have no codes. Run `tts-ds encode SHARDS --codec kyutai/mimi` first.")
        if (wanted := config.codebooks or codes.channels) > codes.channels:
            raise UserError(
                f"model.codebooks is {wanted}, and the codes have {codes.channels}. "
                f"Set it to {codes.channels}, or run `tts-ds encode` with --codebooks {wanted}."
            )
        if config.lora_rank and not (config.loads_weights or setup.architecture):
            raise UserError("model.lora_rank would freeze random weights. Set model.backbone, or finetune.source.")
        described = architecture.described(config, setup.architecture)
        return replace(setup, features={CODES: replace(codes, channels=wanted)}, architecture=described)

    @classmethod
    def attention_seconds(cls, config: LMConfig, setup: ModelSetup) -> float:
        with torch.device("meta"):
            model = cls(replace(config, lora_rank=0), setup)
        rows = model.layout.steps * model.codes.frame_rate
        linear = rows * model._row_flops + 6 * model.layout.products() * model.codes.frame_rate
        return linear / max(1, model._attention_flops() * rows**2)

    @classmethod
    def check_longest(cls, config: LMConfig, setup: ModelSetup, clips: Iterable[Clip]) -> None:
        """Raise UserError if one of the corpus's longest clips needs more positions than the backbone has.

        A shorter clip with many more tokens may still overrun by a few rows, which then share the last position.
        """
        codes, most = setup.features[CODES], backbone.most_positions(architecture.parsed(setup.architecture, 2))
        for clip in clips:
            frames = len(clip.features[CODES])
            rows = MARKS_A_CLIP + len(clip.tokens) + frames * (codes.channels if config.layout == "flat" else 1)
            if rows > most:
                fitting = 0.9 * frames / codes.frame_rate * most / rows
                raise UserError(
                    f"{clip.source} takes {rows:,} positions, and the backbone has {most:,}. Set "
                    f"data.max_seconds={fitting:.3g}, or lower model.codebooks, or set model.layout=depth."
                )

    def fetch(self) -> None:
        # A codec that is missing or has changed would otherwise be noticed only at the first sample.
        codec_of(self.codes)

    def pretrained_weights(self, symbols: Sequence[str]) -> Mapping[str, Tensor]:
        if not self.config.loads_weights:
            return {}
        source = architecture.source_of(self.config)
        stored = {_BACKBONE + name: read for name, read in weights.stored_weights(source, self.backbone).items()}
        shapes = {name: tuple(tensor.shape) for name, tensor in (*self.named_parameters(), *self.named_buffers())}
        table = next(name for name, weight in self.named_parameters() if weight is self.text_embedding().weight)
        moments = cache(lambda: torch.std_mean(stored[table](), dim=0))

        def drawn(name: str, rows: int, added: int = 1) -> Tensor:
            """Draw random rows such that a sum of `added` of them has the mean and spread of the pretrained tokens."""
            noise = torch.randn(rows, shapes[name][1], generator=torch.Generator().manual_seed(len(name)))
            return noise * moments()[0] / math.sqrt(added) + moments()[1] / added

        def read(name: str) -> Tensor:
            rows = shapes[name][0] if shapes[name] else 0
            if name in _NEW_TABLES:
                added = self.layout.codebooks // self.layout.steps if name.startswith("layout.") else 1
                return drawn(name, rows, added) * backbone.embedding_scale(self.backbone)
            values = stored[name]()
            if name == table and values.shape[1:] == shapes[name][1:]:
                # Published tables have rows to spare, and a corpus may have added tokens.
                values = values[: rows if self.config.keeps_tokenizer else 0]
                values = values if len(values) == rows else torch.cat([values, drawn(name, rows - len(values))])
            if values.shape != shapes[name]:
                raise source.refusal(f"has {list(values.shape)} in {name}, and model.architecture {list(shapes[name])}")
            return values

        return LazyWeights({name: shapes[name] for name in (*stored, *_NEW_TABLES)}, read)

    def taken_from(self, source: LazyWeights, config: Any) -> LazyWeights:
        """Return the weights to fine-tune from. LoRA adapters are kept if their settings match, and else merged in."""
        if not isinstance(config, LMConfig):
            return source
        if config.backbone and self.config.backbone not in (None, config.backbone):
            raise UserError(
                f"model.backbone is {self.config.backbone}, and the source's is {config.backbone}. Unset it."
            )
        if (config.lora_rank, config.lora_alpha) == (self.config.lora_rank, self.config.lora_alpha):
            return source
        plain = self.without_adapters(source, config)
        names = {weights.plain_name(name): name for name, _ in self.named_parameters()}
        shapes = {names.get(name, name): shape for name, shape in plain.shapes.items()}
        return LazyWeights(shapes, lambda name: plain[weights.plain_name(name)])

    def without_adapters(self, stored: LazyWeights, config: LMConfig) -> LazyWeights:
        """Return stored weights with their LoRA adapters merged into the layers beneath."""
        is_transposed = any(type(module).__name__ == "Conv1D" for module in self.backbone.modules())
        return weights.merged(stored, config, is_transposed)

    def phases(self, updates: int) -> Sequence[Phase]:
        return [Phase("main", frozen=self._frozen)]

    def blocks(self) -> Sequence[nn.Module]:
        return backbone.layers_of(self.backbone)

    def half_precision_modules(self) -> Sequence[nn.Module]:
        return [self.backbone]

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        return {"codes": int(batch.target.lengths.sum()) * self.layout.codebooks + len(batch)}

    def flops(self, batch: Batch, step: Step) -> float:
        frames = batch.target.lengths
        rows = (MARKS_A_CLIP + batch.token_lengths * self._keeps_text(step.draws) + frames * self.layout.steps).double()
        linear = self._row_flops * rows + 6 * self.layout.products() * frames
        return float((linear + self._attention_flops() * rows**2).sum())

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        config, draws, longest = self.config, step.draws, batch.target.values.shape[1]
        keeps_tag = (draws.uniform("drop language") >= config.drop_language).tolist()
        is_seen = draws.uniforms("drop frames", longest) >= config.drop_frames if config.drop_frames else None
        first, others = self._clip_losses(batch, self._keeps_text(draws).tolist(), keeps_tag, is_seen)
        rest = {} if others is None else {"other_codebooks": Loss(others, "codes", config.other_codebooks_weight)}
        return Output({"first_codebook": Loss(first, "codes"), **rest})

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """Return each clip's mean loss on the first codebook, which says most about the words.

        The code to predict is never in view, so `noise` is unused.
        """
        everything = [True] * len(batch)
        first, _ = self._clip_losses(batch, everything, everything, None, with_others=False)
        return first / (batch.target.lengths + 1).to(first.device)

    def text_embedding(self) -> nn.Embedding:
        return self.backbone.get_input_embeddings()

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        return _speeches(self._generation(requests, draws, options).run(), options)

    def speak_gradually(
        self, requests: Sequence[Request], draws: Draws, options: SpeakOptions
    ) -> Iterator[list[Speech]]:
        generation, frames = (
            self._generation(requests, draws, options),
            math.ceil(_STEP_SECONDS * self.codes.frame_rate),
        )
        while not generation.is_finished():
            yield _speeches(generation.run(frames), options)

    def _generation(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> Generation:
        """Return the state in which the codes of these requests are sampled."""
        config, layout, rate = self.config, self.layout, self.codes.frame_rate
        sampling = Sampling(
            or_default(options.temperature, config.temperature),
            config.top_k,
            or_default(options.top_p, config.top_p),
            or_default(options.repetition_penalty, config.repetition_penalty),
            or_default(options.guidance, config.guidance),
        )
        if sampling.guidance and not config.drop_text:
            raise UserError("This model never trained without its text, so it has no guidance. Set that to 0.")
        no_codes = torch.zeros(0, layout.codebooks, dtype=torch.int64, device=self.marks.weight.device)
        prompt_codes = [request.prompt.target if request.prompt else no_codes for request in requests]
        texts = [(request.prompt.tokens if request.prompt else ()) + request.tokens for request in requests]
        languages = [request.language for request in requests]
        limits = [self._most_frames(request, options.max_seconds) for request in requests]
        if sampling.guidance:
            # Every clip is there a second time, without its text.
            texts, languages, prompt_codes = texts + [()] * len(texts), languages * 2, prompt_codes * 2
        decoder = self.decoder(texts, languages, prompt_codes)
        uniforms = draws.uniforms("codes", max(limits) + 1, layout.codebooks + SPARE_DRAWS)
        return Generation(layout, decoder, sampling, limits, uniforms, rate)

    def decoder(
        self, texts: Sequence[Sequence[int]], languages: Sequence[int], prompt_codes: Sequence[Tensor]
    ) -> backbone.Decoder:
        """Return a decoder whose cache holds each text and then the (frames, codebooks) of its prompt."""
        lengths = [len(codes) for codes in prompt_codes]
        sequences = Sequences(texts, languages, lengths, self.layout.steps, prompt_codes[0].device)
        x = self._embedded(sequences, self.layout.inputs(torch.cat(list(prompt_codes))))
        return backbone.Decoder(self.backbone, x, sequences.packing)

    def _most_frames(self, request: Request, max_seconds: float) -> int:
        """Return the length at which a request's speech is cut short, by its text and the backbone's positions."""
        prompt, positions = request.prompt, backbone.most_positions(self.backbone.config)
        tokens = len(request.tokens) + (len(prompt.tokens) if prompt else 0)
        room = (positions - MARKS_A_CLIP - tokens) // self.layout.steps - (len(prompt.target) if prompt else 0) - 1
        if room < 1:
            raise UserError(f"The text and its prompt fill the backbone's {positions} positions. Shorten them.")
        seconds = min(_SPARE_SECONDS + self.config.max_seconds_per_token * len(request.tokens), max_seconds)
        return min(room, math.ceil(seconds * self.codes.frame_rate))

    def _clip_losses(
        self,
        batch: Batch,
        keeps_text: list[bool],
        keeps_tag: list[bool],
        is_seen: Tensor | None,
        with_others: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Return two (clips,) sums of cross-entropy: of the first codebook with the end of speech, and of the others.

        `is_seen` is (clips, frames), false for a frame that is hidden from the later ones.
        """
        layout, (padded, lengths) = self.layout, batch.target
        frames = Packing(lengths, batch.device)
        texts = [clip.tokens if keeps else () for clip, keeps in zip(batch.clips, keeps_text, strict=True)]
        tags = [language_id(clip.language, self.setup.languages) for clip in batch.clips]
        tags = [tag if keeps else 0 for tag, keeps in zip(tags, keeps_tag, strict=True)]
        sequences = Sequences(texts, tags, lengths.tolist(), layout.steps, batch.device)
        codes = frames.pack(padded)
        steps = layout.inputs(codes)
        steps = steps if is_seen is None else steps * frames.pack(is_seen)[:, None, None]
        hidden = backbone.hidden_states(self.backbone, self._embedded(sequences, steps), sequences.packing)
        before, last = sequences.before_steps_and_ends(hidden)
        targets = nn.functional.pad(codes[:, 0], (0, len(batch)), value=layout.size)
        first, ends = layout.first_losses(torch.cat([before[:, 0], last]), targets).split([len(codes), len(batch)])
        has_others = with_others and layout.codebooks > 1
        return frames.sum(first) + ends, frames.sum(layout.other_losses(before, codes)) if has_others else None

    def _embedded(self, sequences: Sequences, steps: Tensor) -> Tensor:
        return sequences.joined(
            self.marks(sequences.marks), self.text_embedding()(sequences.tokens), steps.flatten(0, 1)
        )

    def _keeps_text(self, draws: Draws) -> Tensor:
        return draws.uniform("drop text") >= self.config.drop_text

    def _attention_flops(self) -> int:
        """Return the operations that attention takes for each pair of rows, given that only half are computed."""
        shape = self.backbone.config
        return 6 * len(self.blocks()) * getattr(shape, "num_attention_heads", 0) * backbone.head_width(shape)


def _speeches(sampled: Sequence[Sampled], options: SpeakOptions) -> list[Speech]:
    return [
        Speech(target=codes, is_cut_short=is_cut_short, remaining_speed=options.speed, is_whole=has_ended)
        for codes, has_ended, is_cut_short in sampled
    ]
