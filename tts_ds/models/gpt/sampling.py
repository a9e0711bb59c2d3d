"""The gpt family's sampling of codes, one after another."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tts_ds.models.gpt.language_model import LanguageModel
from tts_ds.nn.attention import AttentionContext
from tts_ds.nn.causal import KeyValueCache
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

_COLDEST = 1e-4


@dataclass(frozen=True)
class Sampler:
    """The settings with which codes are sampled from the GPT, and the loop that samples them."""

    temperature: float
    top_p: float
    repetition_penalty: float

    def codes(self, model: LanguageModel, voices: Tensor, text: Tokens, uniforms: Tensor) -> list[Tensor]:
        """Sample each clip's codes, up to its end. `uniforms` is (clips, most codes) in (0, 1), and sets the limit."""
        clips, device = len(voices), voices.device
        code = torch.full((clips,), model.edge, device=device)
        x, whole, _, last_rows = model.sequence(
            voices, text, code, Packing(torch.ones(clips, dtype=torch.long), device)
        )
        beginnings = AttentionContext(whole, x, model.heads, is_causal=True)
        caches = [KeyValueCache(beginnings) for _ in model.blocks]
        x = model.hidden(x, caches)[last_rows]
        was_said = torch.zeros(clips, model.edge + 1, dtype=torch.bool, device=device)
        said: list[Tensor] = []
        for uniform in uniforms.T:
            logits = model.next_code(x).float()
            if not said:
                logits[:, model.edge] = -torch.inf
            code = self.choose(logits, was_said, uniform).masked_fill(was_said[:, model.edge], model.edge)
            said.append(code)
            if was_said.scatter_(1, code[:, None], True)[:, model.edge].all():
                break
            x = model.hidden(model.codes(code, torch.full_like(code, len(said))), caches)
        return [clip[clip != model.edge] for clip in torch.stack(said, dim=1)]

    def choose(self, logits: Tensor, was_said: Tensor, uniforms: Tensor) -> Tensor:
        """Sample one code for each clip from (clips, codes) logits, using (clips,) uniform numbers.

        Codes that `was_said` marks get the repetition penalty of Keskar et al. (2019).
        """
        lowered = torch.where(logits > 0, logits / self.repetition_penalty, logits * self.repetition_penalty)
        logits = torch.where(was_said, lowered, logits) / max(self.temperature, _COLDEST)
        chances, order = logits.softmax(1).sort(dim=1, descending=True, stable=True)
        totals = chances.cumsum(1)
        last_kept = (totals[:, :-1] < self.top_p * totals[:, -1:]).sum(1, keepdim=True)
        return order.gather(1, (totals < uniforms[:, None] * totals.gather(1, last_kept)).sum(1, keepdim=True))[:, 0]
