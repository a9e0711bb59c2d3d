import pytest
import torch

from tts_ds.nn.aligner import Aligner
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens

CPU = torch.device("cpu")
SYMBOLS = 6


def made_up_speech(spectra, clips):
    """Each symbol has its spectrum and lasts 2 or 8 frames. The last spectrum is the silence at both ends."""
    texts = torch.randint(1, SYMBOLS, (clips, 8)).cumsum(1) % SYMBOLS  # no symbol follows itself
    durations = 2 + 6 * torch.randint(2, (clips, 10))
    sounds = torch.nn.functional.pad(texts, (1, 1), value=SYMBOLS)
    mel = spectra[sounds.flatten().repeat_interleave(durations.flatten())]
    frames = Packing(durations.sum(1), CPU)
    return (Tokens.of_texts(texts.tolist(), CPU), mel + 0.3 * torch.randn_like(mel), frames), durations.flatten()


def test_it_learns_the_true_alignment_and_durations_that_are_right_on_average():
    torch.manual_seed(0)
    spectra, aligner = 2 * torch.randn(SYMBOLS + 1, 16), Aligner(SYMBOLS, n_mels=16, width=16, layers=1)
    optimizer = torch.optim.Adam(aligner.parameters(), 5e-3)
    for update in range(150):
        aligned = aligner.fit(*made_up_speech(spectra, 16)[0], prior=max(0, 1 - update / 75))
        optimizer.zero_grad()
        sum(loss.per_clip.mean() for loss in aligned.losses.values()).backward()
        optimizer.step()
    speech, durations = made_up_speech(spectra, 100)
    aligned = aligner.fit(*speech)
    assert (aligned.durations == durations).float().mean() > 0.95
    # The mean is 5. A squared error of logs would settle at 4.
    assert torch.cat(aligner.predict(speech[0])).mean().item() == pytest.approx(5, abs=0.3)
