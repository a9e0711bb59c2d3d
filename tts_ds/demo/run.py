"""The four steps of the demo. A second run on the same folder continues where the first one stopped."""

import shlex
import shutil
import sys
from pathlib import Path

from tts_ds.audio.decode import write_wav
from tts_ds.data.format.index import SUMMARY_FILE
from tts_ds.data.prepare import prepare
from tts_ds.demo.corpus import UNSEEN_SENTENCE, speak_corpus
from tts_ds.distributed.launcher import run_ranks
from tts_ds.errors import UserError
from tts_ds.report.page import write_report
from tts_ds.report.status import headline, read_status
from tts_ds.runs.folder import RunFolder
from tts_ds.utils.console import log

_SENTENCES = 900
_SAMPLE_RATE = 16_000
_RANKS = 2
_MARK = ".tts-ds-demo"


def run_demo(folder: Path, updates: int) -> int:
    """Make a corpus in `folder`, train on it and speak a sentence. Return the exit status."""
    if updates < 1:
        raise UserError(f"--updates is {updates}. Set it to 1 or more.")
    _claim(folder)
    corpus, shards, run, wav = (folder / name for name in ("corpus", "shards", "run", "speech.wav"))

    log.info(f"[1/4] Speaking {_SENTENCES} sentences with espeak-ng")
    if not (corpus / "metadata.csv").exists():
        speak_corpus(corpus, _SENTENCES, _SAMPLE_RATE)

    log.info("[2/4] Packing them into shards")
    if not (shards / SUMMARY_FILE).exists():
        prepare(corpus, shards)

    log.info(f"[3/4] Training flow-tiny on {_RANKS} ranks under DeepSpeed")
    keys = [f"data.path={shards}", f"run.dir={run}", f"train.updates={updates}"]
    if status := run_ranks(["-m", "tts_ds.train", "flow-tiny", *keys], _RANKS, _device_choice()):
        return status

    log.info(f"[4/4] Saying a sentence that is not in the corpus: {UNSEEN_SENTENCE}")
    _speak(run, wav)
    again = [_command(), "synth", str(run), "--text", "my old friend wants a letter", "--out", str(folder / "next.wav")]
    print(f"\nListen to {wav}")
    print(f"Verdict: {headline(read_status(RunFolder(run)))}")
    print(f"Open {write_report(RunFolder(run))} in a browser for its evidence, curves and samples.")
    print(f"Next, try a sentence of your own:\n  {shlex.join(again)}")
    return 0


def _claim(folder: Path) -> None:
    """Create the demo's folder and mark it as the demo's. A folder that holds other files is refused."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            raise UserError(f"{folder} holds other files. Give a new or empty folder with --out.")
        (folder / _MARK).touch()
    except OSError as error:
        raise UserError(f"{folder} cannot be written ({error.strerror}). Give another folder with --out.") from error


def _device_choice() -> dict[str, str]:
    """Return the variables that hide the GPUs if there are fewer than ranks, since ranks cannot share a GPU."""
    import torch

    return {"CUDA_VISIBLE_DEVICES": ""} if torch.cuda.device_count() < _RANKS else {}


def _speak(run: Path, wav: Path) -> None:
    from tts_ds.contract import SpeakOptions
    from tts_ds.inference.outputs import SPEECH_COMMENT
    from tts_ds.inference.synthesizer import Synthesizer

    synthesizer = Synthesizer.load(run)
    # `speak` would refuse a letter that a very short run has not met yet.
    (samples,) = synthesizer.waveforms([[UNSEEN_SENTENCE]], None, "", 0, SpeakOptions())
    write_wav(wav, samples, synthesizer.sample_rate, SPEECH_COMMENT)


def _command() -> str:
    """Return how to call this installation from the user's shell, where its environment may not be active."""
    script = Path(sys.executable).with_name("tts-ds")
    return str(script) if script.exists() and shutil.which("tts-ds") != str(script) else "tts-ds"
