"""An ONNX export in the real Piper, on one core, beside Piper's en_US-ljspeech-medium.

    pip install piper-tts sherpa-onnx
    TTS_DS_CORPORA=DIR python -m benchmarks.speed.onnx_speed FOLDER [--only-speed]

Both say the test sentences in turns. The export also says them in sherpa-onnx. Each line is JSON.
Needs the extra [eval].
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
import sherpa_onnx
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from benchmarks.common.corpora import sentence_rows
from benchmarks.common.piper_corpus import VOICE
from benchmarks.quality.sentence_test import RATE, scored
from tts_ds.audio.decode import resample


def on_one_core(model: str) -> PiperVoice:
    voice, options = PiperVoice.load(model), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    voice.session = onnxruntime.InferenceSession(model, options)
    return voice


def in_sherpa(model: Path, texts: list[str], voice: PiperVoice) -> list[np.ndarray]:
    """Speak in sherpa-onnx, with its own defaults and with Piper's phonemes."""
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(model=str(model), tokens=str(model.with_name("tokens.txt")))
    tts, speech = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits))), []
    for text in texts:
        config = sherpa_onnx.GenerationConfig()
        config.phoneme_codepoints = [list(map(ord, sentence)) for sentence in voice.phonemize(text)]
        speech.append(resample(np.array(tts.generate(text, config).samples, np.float32), tts.sample_rate, RATE))
    return speech


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only-speed", action="store_true")
    arguments = parser.parse_args()
    (ours,), texts = arguments.folder.glob("*.onnx"), [text for _, text in sentence_rows("test")]
    theirs, _ = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    voices = {"the export in Piper": on_one_core(str(ours)), "ljspeech-medium": on_one_core(theirs)}
    speech, seconds = {name: [] for name in voices}, dict.fromkeys(voices, 0.0)
    for text in texts:
        for name, voice in voices.items():
            start = time.process_time()
            samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
            seconds[name] += time.process_time() - start
            speech[name].append(resample(samples, voice.config.sample_rate, RATE))
    print(
        json.dumps(
            {
                f"{name}, times real time": round(sum(map(len, speech[name])) / RATE / seconds[name], 1)
                for name in voices
            }
        ),
        flush=True,
    )
    if not arguments.only_speed:
        for name, waveforms in (
            speech | {"the export in sherpa-onnx": in_sherpa(ours, texts, voices["the export in Piper"])}
        ).items():
            figures = {key: value for key, value in scored(texts, waveforms).items() if key != "heard"}
            print(json.dumps({"voice": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
