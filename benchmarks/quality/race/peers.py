"""The models of matcha-tts and coqui-tts, at their published settings and shrunk to about flow-mini's size.

Each is driven through its model class, without its trainer's logging, validation and saving. Their networks run in bf16
where the processor has it, and their alignment searches and losses in fp32.
"""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmarks.quality.race.corpus import Batch
from benchmarks.quality.sentence_test import FLOOR_MEL
from tts_ds.train.engine.precision import native_formats


class Peer(Protocol):
    """Another package's model, with the optimizer and the schedule that it is published with."""

    model: nn.Module
    published_rate: float
    published_warmup: int

    def optimizer(self) -> torch.optim.Optimizer: ...

    def loss(self, batch: Batch) -> Tensor: ...

    def speak(self, ids: Tensor) -> Tensor:
        """Return the (frames, n_mels) mel for one text's ids."""


class Matcha:
    """Matcha-TTS. Its package lacks its settings, so these are the ones in its repository."""

    published_rate, published_warmup = 1e-4, 0

    def __init__(self, symbols: int, is_small: bool) -> None:
        from matcha.models.matcha_tts import MatchaTTS
        from omegaconf import OmegaConf

        if is_small:
            text_width, text_layers, duration_width, width, middle_blocks = 96, 3, 96, 96, 1
        else:
            text_width, text_layers, duration_width, width, middle_blocks = 192, 6, 256, 256, 2
        # Dropout only slows a model down that stops this early.
        dropout = 0.0 if is_small else 0.1
        text = {"n_feats": FLOOR_MEL.n_mels, "n_channels": text_width, "filter_channels": 4 * text_width}
        text |= {"n_heads": 2, "n_layers": text_layers, "kernel_size": 3, "p_dropout": dropout, "prenet": True}
        durations = {"filter_channels_dp": duration_width, "kernel_size": 3, "p_dropout": dropout}
        encoder = {"encoder_type": "RoPE Encoder", "encoder_params": text, "duration_predictor_params": durations}
        decoder = {"channels": [width, width], "dropout": dropout / 2, "attention_head_dim": min(64, width // 2)}
        decoder |= {"n_blocks": 1, "num_mid_blocks": middle_blocks, "num_heads": 2, "act_fn": "snakebeta"}
        self.model = MatchaTTS(
            n_vocab=symbols,
            n_spks=1,
            spk_emb_dim=64,
            n_feats=FLOOR_MEL.n_mels,
            encoder=OmegaConf.create(encoder),
            decoder=decoder,
            cfm=OmegaConf.create({"name": "CFM", "solver": "euler", "sigma_min": 1e-4}),
            data_statistics=None,
            out_size=None,
        )
        _run_in_bf16(self.model.encoder, self.model.decoder.estimator)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), fused=True)

    def loss(self, batch: Batch) -> Tensor:
        of_durations, of_prior, of_flow, _ = self.model(*batch)
        return of_durations + of_prior + of_flow

    def speak(self, ids: Tensor) -> Tensor:
        speech = self.model.synthesise(ids[None], torch.tensor([len(ids)]), n_timesteps=10, temperature=0.667)
        return speech["mel"][0].T


class GlowTTS:
    """coqui-tts's Glow-TTS."""

    published_rate, published_warmup = 1e-3, 4000

    def __init__(self, symbols: int, is_small: bool) -> None:
        from TTS.tts.configs.glow_tts_config import GlowTTSConfig
        from TTS.tts.configs.shared_configs import CharactersConfig
        from TTS.tts.models import glow_tts

        # It takes the size of its embedding from its own alphabet, which is otherwise unused here.
        alphabet = CharactersConfig(characters="".join(chr(0x100 + index) for index in range(symbols)), punctuations="")
        config = GlowTTSConfig(characters=alphabet, out_channels=FLOOR_MEL.n_mels)
        if is_small:
            config.update({"hidden_channels_enc": 96, "hidden_channels_dp": 96, "hidden_channels_dec": 64})
            config.update({"num_flow_blocks_dec": 6, "num_block_layers": 3, "dropout_p_dp": 0.0, "dropout_p_dec": 0.0})
            config.encoder_params |= {"num_layers": 3, "hidden_channels_ffn": 384, "dropout_p": 0.0}
        self.model = glow_tts.GlowTTS(config)
        self._criterion = self.model.get_criterion()
        _run_in_bf16(self.model.encoder, *(flow.wn for flow in self.model.decoder.flows if hasattr(flow, "wn")))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.RAdam(self.model.parameters(), foreach=True, **self.model.config.optimizer_params)

    def loss(self, batch: Batch) -> Tensor:
        inputs = {"text_input": batch.tokens, "text_lengths": batch.token_lengths, "d_vectors": None}
        inputs |= {"mel_input": batch.mels.mT, "mel_lengths": batch.frame_lengths, "speaker_ids": None}
        # The activation norms are set from the first batch. Until then, their biases are all zero.
        if not self.model.decoder.flows[0].bias.any():
            self.model.run_data_dep_init = True
            self.model.train_step(inputs, self._criterion)
        self.model.run_data_dep_init = False
        return self.model.train_step(inputs, self._criterion)[1]["loss"]

    def speak(self, ids: Tensor) -> Tensor:
        return self.model.inference(ids[None], {"x_lengths": torch.tensor([len(ids)])})["model_outputs"][0]


PEERS: dict[str, Callable[[int, bool], Peer]] = {"matcha-tts": Matcha, "glow-tts": GlowTTS}


def _run_in_bf16(*modules: nn.Module) -> None:
    if "bf16" not in native_formats(torch.device("cpu")):
        return
    for module in modules:
        module.forward = _with_fp32_outputs(torch.autocast("cpu", torch.bfloat16)(module.forward))


def _with_fp32_outputs(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **named: tree_map_only(Tensor, Tensor.float, forward(*arguments, **named))
