"""Writes a synthetic wide-band corpus: the sentences of the demo's grammar, spoken by Piper's LJ Speech voice.

pip install piper-tts; python -m benchmarks.common.piper_corpus FOLDER

It writes FOLDER/train and FOLDER/test, which share every word and no sentence.
"""

import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

from tts_ds.demo.corpus import sentences_of_grammar

TRAIN, TEST = 4000, 100
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Half of the voice's own variation.
STEADY = SynthesisConfig(noise_scale=0.33, noise_w_scale=0.4)


def main(folder: Path) -> None:
    model, settings = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    voice, options = PiperVoice.load(model, settings), onnxruntime.SessionOptions()
    # Short sentences keep the cores busier side by side.
    options.intra_op_num_threads = 1
    voice.session = onnxruntime.InferenceSession(model, options)

    def speak(path: Path, text: str) -> str:
        with wave.open(str(path), "wb") as file:
            voice.synthesize_wav(f"{text}.", file, STEADY)
        return f"{path.name}|{text}\n"

    texts = list(islice(sentences_of_grammar(), TEST + TRAIN))
    for name, sentences in (("test", texts[:TEST]), ("train", texts[TEST:])):
        (folder / name).mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(2) as pool:
            rows = pool.map(speak, (folder / name / f"{number:04d}.wav" for number in range(len(sentences))), sentences)
        (folder / name / "metadata.csv").write_text("audio_file|text\n" + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
