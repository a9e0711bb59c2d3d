"""The gpt family: its two training phases, VAE and then GPT, and how it speaks. config.py explains its keys."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tts_ds.audio.mel import MelSpectrogram
from tts_ds.batch import Batch, Draws
from tts_ds.contract import (
    GENERATOR,
    Family,
    Loss,
    MixesVoices,
    ModelSetup,
    Output,
    Phase,
    Prompt,
    Request,
    SpeakOptions,
    Speech,
    Step,
    or_default,
    phases_by_share,
)
from tts_ds.models.gpt.config import GPTConfig
from tts_ds.models.gpt.language_model import LanguageModel
from tts_ds.models.gpt.sampling import Sampler
from tts_ds.models.gpt.vae import FRAMES_A_CODE, DiscreteVAE, Grid
from tts_ds.models.gpt.voice import VoiceEncoder
from tts_ds.nn.packing import Packing
from tts_ds.nn.segments import frames_in, prompt_windows, reference_mels
from tts_ds.nn.tokens import Tokens

VAE = "vae"


class GPT(MixesVoices, Family):
    """A discrete VAE that turns mels into codes, and a GPT that continues a voice and a text with those codes."""

    Config = GPTConfig
    packs_clips = True
    reads_prompts_text = False
    config: GPTConfig

    def __init__(self, config: GPTConfig, setup: ModelSetup) -> None:
        super().__init__(config, setup)
        self._mel = MelSpectrogram(setup.mel)
        self._reference_frames = frames_in(config.reference_seconds, setup.mel)
        self._most_codes = -(-frames_in(config.max_seconds, setup.mel) // FRAMES_A_CODE)
        self.vae = DiscreteVAE(config, setup.mel.n_mels)
        self.voice = VoiceEncoder(config, setup.mel.n_mels)
        self.language_model = LanguageModel(config, setup.vocabulary_size, self._most_codes)

    @classmethod
    def fine_tuning_keys(cls, updates: int, knows_text: bool) -> Mapping[str, float]:
        """Skip the VAE's phase in a fine-tuning run, because training it again would change what the codes mean."""
        return {"vae_share": 0.0}

    def parts(self) -> Mapping[str, Sequence[str]]:
        return {VAE: ["vae"], GENERATOR: ["voice", "language_model"]}

    def phases(self, updates: int) -> Sequence[Phase]:
        config = self.config
        factor = config.vae_learning_rate_factor
        vae = Phase("vae", parts=(VAE,), uses_text=False, speaks=False, learning_rate_factor=factor)
        gpt = Phase("gpt", uses_references=config.drop_reference < 1)
        return phases_by_share(updates, [(vae, config.vae_share), (gpt, 1 - config.vae_share)])

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.language_model.blocks)

    def half_precision_modules(self) -> Sequence[nn.Module]:
        return self.blocks()

    def units(self, batch: Batch, step: Step) -> Mapping[str, float]:
        codes, clips = Grid.drawn(batch.frame_lengths, step.draws, batch.device).codes.rows, len(batch)
        return {
            "codes": codes,
            "codes_and_ends": codes + clips,
            "tokens_and_ends": int(batch.token_lengths.sum()) + clips,
        }

    def losses(self, part: str, batch: Batch, step: Step, handover: Mapping[str, Tensor]) -> Output:
        if part == VAE:
            return self._vae_losses(batch, step.draws)
        mels, is_given = reference_mels(
            batch, self._mel, self._reference_frames, step.draws, self.config.drop_reference
        )
        text, codes, _ = self._errors(batch, self.voice(self._scaled(mels), is_given), step.draws)
        return Output(
            {"codes": Loss(codes, "codes_and_ends"), "text": Loss(text, "tokens_and_ends", self.config.text_weight)}
        )

    def advance(self, sums: Mapping[str, Tensor]) -> None:
        if sums:
            self.vae.codebook.advance(sums)

    def metrics(self, sums: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self.vae.codebook.metrics() if sums else {}

    def text_fit(self, batch: Batch, draws: Draws, noise: float) -> Tensor:
        """Return each clip's mean loss on its codes, given its text.

        The code to predict is unseen, so `noise` is unused.
        """
        _, errors, codes = self._errors(batch, self._voice(None).expand(len(batch), -1), draws)
        return errors / (codes.device_lengths + 1)

    def text_embedding(self) -> nn.Embedding:
        return self.language_model.text.embedding

    def takes_prompts(self) -> bool:
        return bool(self.voice.out.weight.any())

    @torch.no_grad()
    def speak_requests(self, requests: Sequence[Request], draws: Draws, options: SpeakOptions) -> list[Speech]:
        config, prompts = self.config, [request.prompt for request in requests]
        voice_of = {prompt: self._voice(prompt) for prompt in dict.fromkeys(prompts)}
        voices = torch.stack([voice_of[prompt] for prompt in prompts])
        sampler = Sampler(
            or_default(options.temperature, config.temperature),
            or_default(options.top_p, config.top_p),
            or_default(options.repetition_penalty, config.repetition_penalty),
        )
        text = Tokens.of_texts([request.tokens for request in requests], voices.device).with_edges()
        # One more than the limit, so that a clip which just fills it can still end.
        uniforms = draws.uniforms("codes", self._most_codes + 1)
        return [
            Speech(
                mel=self._decoded(codes[: self._most_codes], options.speed), is_cut_short=len(codes) > self._most_codes
            )
            for codes in sampler.codes(self.language_model, voices, text, uniforms)
        ]

    def _vae_losses(self, batch: Batch, draws: Draws) -> Output:
        grid, codebook = Grid.drawn(batch.frame_lengths, draws, batch.device), self.vae.codebook
        mel, packing = self._scaled(grid.filled(batch.mel)), grid.codes
        latents = self.vae.encoder(mel, packing)
        codes = codebook.nearest(latents)
        miss = codebook.vectors[codes] - latents
        # The decoder gets the codes' vectors, and the encoder their gradient.
        error = (self.vae.decoder(latents + miss.detach(), packing) - mel).square().view(packing.rows, -1).mean(1)
        losses = {
            "reconstruction": Loss(packing.sum(error), "codes"),
            "commitment": Loss(packing.sum(miss.square().mean(1)), "codes", self.config.commitment_weight),
        }
        return Output(
            losses, sums=codebook.sums(latents, codes, packing.pack(draws.uniforms("offer", packing.longest)))
        )

    def _errors(self, batch: Batch, voices: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Packing]:
        """Encode the batch with the VAE. Return the GPT's summed losses on text and codes, and the codes' packing."""
        grid = Grid.drawn(batch.frame_lengths, draws, batch.device)
        with torch.no_grad():
            codes = self.vae.codebook.nearest(self.vae.encoder(self._scaled(grid.filled(batch.mel)), grid.codes))
        return *self.language_model.errors(voices, Tokens.of_batch(batch).with_edges(), codes, grid.codes), grid.codes

    def _voice(self, prompt: Prompt | None) -> Tensor:
        """Return the (width,) vector of a prompt's voice, or the one that stands for any voice."""
        device = self.vae.codebook.vectors.device
        mels = (
            prompt_windows(prompt.mel, self._reference_frames) if prompt else torch.zeros(1, 1, self.setup.mel.n_mels)
        )
        is_given = torch.full((len(mels),), prompt is not None, device=device)
        return self.voice(self._scaled(mels.to(device)), is_given).mean(0)

    def _decoded(self, codes: Tensor, speed: float) -> Tensor:
        """Decode codes to a log mel, stretched in time to the given speed."""
        scaled = self.vae.decoder(self.vae.codebook.vectors[codes], Packing(torch.tensor([len(codes)]), codes.device))
        paced = functional.interpolate(scaled.T[None], max(1, round(len(scaled) / speed)), mode="linear")[0].T
        return _louder(paced, 1 / self.config.loudness_scale) * self.config.mel_scale + self.config.mel_mean

    def _scaled(self, mel: Tensor) -> Tensor:
        return _louder((mel - self.config.mel_mean) / self.config.mel_scale, self.config.loudness_scale)


def _louder(mel: Tensor, factor: float) -> Tensor:
    """Multiply the mean of each mel frame by `factor`, and keep the frame's shape."""
    return mel + (factor - 1) * mel.mean(-1, keepdim=True)
