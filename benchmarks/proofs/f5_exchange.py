"""Checks `tts-ds f5 import` and `export` against the f5-tts package itself. `make f5-test` runs it.

    python -m benchmarks.proofs.f5_exchange [--layers N]

Each published design is built by f5-tts, with every weight random, and saved as its trainer and its releases save
them. Each side then makes its own tokens and mel from the same text and audio. Then flow-f5 and flow-e2,
made small, train here with their aid and are exported. The status is 1 if a check fails.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

import soundfile
import torch
import yaml
from ema_pytorch import EMA
from f5_tts import model as f5
from f5_tts.model.utils import convert_char_to_pinyin, get_tokenizer, list_str_to_idx
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.common.trials import python
from tts_ds.audio.decode import resample
from tts_ds.audio.mel import MelSpectrogram
from tts_ds.cli import main as tts_ds
from tts_ds.contract import Family
from tts_ds.inference.loading import open_model
from tts_ds.models.flow.timing import evenly_aligned
from tts_ds.nn.packing import Packing
from tts_ds.nn.tokens import Tokens
from tts_ds.text.phonetics import espeak

TOLERANCE = 1e-4
DESIGNS = {"F5TTS_v1_Base": "model_1.safetensors", "F5TTS_Base": "model_1.pt", "E2TTS_Base": "model_1.safetensors"}
PACKAGE = Path(f5.__file__).parents[1]
VOCAB = PACKAGE / "infer/examples/vocab.txt"
SPOKEN = "Well,it’s a well-known café; 你好!"
TEXTS = [
    SPOKEN,
    "Some call me nature, others call me mother nature.",
    "“Don't,” she said: 3.5% of $1,200 is (about) forty-two... isn't it?",
    "Müller und die naïve Señora — «Привет, мир!»",
    "对，这就是我，万人敬仰的太乙真人。不要一个一个地重复，银行行长说：T恤和AA制。",
    "こんにちは、世界。안녕하세요 ☃ 😀\ttab\nline",
]
CPU = torch.device("cpu")


def their_model(config: dict[str, Any], vocab: Path) -> Any:
    symbols, size = get_tokenizer(str(vocab), "custom")
    mel = config["mel_spec"]
    transformer = getattr(f5, config["backbone"])(**config["arch"], text_num_embeds=size, mel_dim=mel["n_mel_channels"])
    return f5.CFM(transformer, mel_spec_kwargs=mel, vocab_char_map=symbols).eval()


def randomize(model: torch.nn.Module) -> None:
    for name, weight in model.named_parameters():
        if weight.squeeze().ndim > 1 and "text_embed.weight" not in name:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.add_(0.1 * torch.randn_like(weight))
        assert weight.any()


def their_ids(model: Any, text: str) -> Tensor:
    return list_str_to_idx(convert_char_to_pinyin([text]), model.vocab_char_map)


def task(mel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the inputs that both sides get for a mel: the noisy mel, the prompt and the time."""
    noise = torch.randn(mel.shape, generator=torch.Generator().manual_seed(1))
    return noise.lerp(mel, 0.3), mel * (torch.arange(len(mel)) < len(mel) // 3)[:, None], torch.tensor([0.3])


def their_output(model: Any, waveform: Tensor, text: str = SPOKEN) -> tuple[Tensor, Tensor]:
    """Return f5-tts's mel of a waveform, and its velocity with the text and without."""
    mel = model.mel_spec(waveform[None])[0].T
    noisy, prompt, time = task(mel)
    inputs = {"x": noisy[None], "cond": prompt[None], "text": their_ids(model, text), "time": time}
    return mel, torch.cat([model.transformer(**inputs, drop_audio_cond=False, drop_text=it) for it in (False, True)])


def our_output(model: Family, ids: tuple[int, ...], waveform: Tensor) -> tuple[Tensor, Tensor]:
    mel = MelSpectrogram(model.setup.mel)(waveform[None], torch.tensor([len(waveform)]))[0]
    noisy, prompt, time = task(mel)
    frames = Packing(torch.tensor([len(mel)]), CPU)
    aligned = evenly_aligned(Tokens.of_texts([ids], CPU), frames)
    texts = [model.text_condition(aligned, torch.tensor([dropped])) for dropped in (False, True)]
    return mel, torch.stack([model.backbone(noisy, prompt, text, time, frames) for text in texts])


def run(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if tts_ds([str(word) for word in words]):
            sys.exit(f"This failed: tts-ds {' '.join(map(str, words))}")


@torch.no_grad()
def compare(design: str, layers: int | None, waveform: Tensor, work: Path) -> bool:
    config = yaml.safe_load((PACKAGE / f"configs/{design}.yaml").read_bytes())["model"]
    config["arch"]["depth"] = layers or config["arch"]["depth"]
    torch.manual_seed(0)
    model = their_model(config, VOCAB)
    randomize(model)
    written, path = EMA(model, ema_model=model, include_online_model=False).state_dict(), work / DESIGNS[design]
    if path.suffix == ".pt":
        torch.save({"model_state_dict": model.state_dict(), "ema_model_state_dict": written, "update": 1}, path)
    else:
        save_file(written, path)
    their_mel, wanted = their_output(model, waveform)

    run("f5", "import", path, work / "bundle", "--vocab", VOCAB, "--config", design)
    trained = open_model(work / "bundle")
    same_ids = sum(list(trained.tokenizer.encode(text)) == their_ids(model, text)[0].tolist() for text in TEXTS)
    parameters = sum(weight.numel() for weight in model.parameters())
    del model, written
    our_mel, found = our_output(trained.model(), trained.tokenizer.encode(SPOKEN), waveform)

    run("f5", "export", work / "bundle", work / "back")
    model = their_model(yaml.safe_load((work / "back/config.yaml").read_bytes())["model"], work / "back/vocab.txt")
    average = EMA(model, ema_model=model, include_online_model=False)
    average.load_state_dict(load_file(work / "back/model.safetensors"), strict=True)
    pairs = ((our_mel, their_mel), (found, wanted), (their_output(model, waveform)[1], wanted))
    mel, output, back = (float((ours - theirs).abs().max()) for ours, theirs in pairs)
    print(
        f"| {design} | {parameters / 1e6:.0f}M | `{path.suffix}` | {same_ids} of {len(TEXTS)} | {mel:.1e} "
        f"| {float(wanted.std()):.1f} | {output:.1e} | {back:.1e} |"
    )
    return same_ids == len(TEXTS) and max(mel, output, back) <= TOLERANCE


def compare_trained(recipe: str, waveform: Tensor, work: Path) -> bool:
    soundfile.write(work / "0.wav", waveform.numpy(), 24_000)
    soundfile.write(work / "1.wav", waveform.numpy()[::-1], 24_000)
    (work / "metadata.csv").write_text(f"audio_file|text\n0.wav|{TEXTS[1]}\n1.wav|{TEXTS[1][::-1]}\n")
    run("prepare", work / "metadata.csv", work / "shards", "--held-out", 0)
    keys = ["model.width=128", "model.layers=4", "model.heads=2", "data.batch_seconds=4", "data.group_seconds=2"]
    keys += ["train.updates=30", "train.ema_decay=0", "optimizer.warmup_updates=1", "optimizer.learning_rate=3e-3"]
    # A process can start DeepSpeed's groups only once.
    python(
        "-m",
        "tts_ds",
        "train",
        recipe,
        f"data.path={work}/shards",
        f"run.dir={work}/run",
        *keys,
        "eval.every=0",
        "--nproc",
        1,
    )
    run("f5", "export", work / "run", work / "theirs")
    trained = open_model(work / "run")
    assert any(name.startswith("aid.") for name in trained.shapes)
    model = their_model(yaml.safe_load((work / "theirs/config.yaml").read_bytes())["model"], work / "theirs/vocab.txt")
    EMA(model, ema_model=model, include_online_model=False).load_state_dict(
        load_file(work / "theirs/model.safetensors")
    )
    with torch.no_grad():
        wanted = our_output(trained.model(), trained.tokenizer.encode(TEXTS[1]), waveform)[1]
        difference = float((their_output(model, waveform, f" {TEXTS[1]}")[1] - wanted).abs().max())
    print(f"{recipe}, trained with its aid: an output of spread {float(wanted.std()):.1f} differs by {difference:.1e}")
    return difference <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, help="fewer than the published designs have, for a quick look")
    layers = parser.parse_args().layers
    samples, rate = espeak.speak("Some call me nature.")
    waveform = torch.from_numpy(resample(samples, rate, 24_000))
    # The noise of a quiet room. A synthesiser's bins are emptier than any recording's.
    waveform += 1e-3 * torch.randn(len(waveform), generator=torch.Generator().manual_seed(0))
    print("| Design | Parameters | File | Same ids | Mel | Spread of the output | Output | After the way back |")
    print("|---" * 8 + "|")
    passed = []
    for design in DESIGNS:
        with tempfile.TemporaryDirectory() as work:
            passed.append(compare(design, layers, waveform, Path(work)))
    for recipe in ("flow-f5", "flow-e2"):
        with tempfile.TemporaryDirectory() as work:
            passed.append(compare_trained(recipe, waveform, Path(work)))
    print("passed" if all(passed) else "FAILED")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
