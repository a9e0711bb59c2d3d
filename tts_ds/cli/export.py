"""Write a trained model as a bundle, which speaks without its run, or for ONNX runtimes or transformers."""

import argparse
import shlex
from pathlib import Path

from tts_ds.errors import UserError
from tts_ds.utils.console import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its checkpoints")
    parser.add_argument("bundle", metavar="BUNDLE", type=Path, help="a new or empty output folder")
    parser.add_argument(
        "--format",
        choices=("bundle", "onnx", "transformers"),
        default="bundle",
        help="output format; onnx needs a flow or vits model, and transformers a flat lm model",
    )
    parser.add_argument("--average", type=int, metavar="N", help="average the weights of the last N checkpoints")
    parser.add_argument("--vocoder", metavar="NAME", help="a vocoder's run or bundle, or a Vocos, to put in the export")
    parser.add_argument("--voices", metavar="FOLDER", type=Path, help="voices to store, as NAME.wav with NAME.txt")
    parser.add_argument("--speaker", metavar="NAME", help="with --format onnx, the stored voice to build in")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.contract import Synthesizes
    from tts_ds.inference.averaging import open_average
    from tts_ds.inference.bundle import check_free
    from tts_ds.inference.exporting import checked_voices, export_bundle
    from tts_ds.inference.loading import open_model
    from tts_ds.train.engine.deferred_init import build_deferred

    if arguments.speaker is not None and arguments.format != "onnx":
        raise UserError("--speaker is for --format onnx. A bundle keeps all its voices, so leave it out.")
    if arguments.format == "transformers" and (arguments.vocoder or arguments.voices):
        raise UserError("A folder for transformers holds no vocoder and no voices. Leave them out.")
    check_free(arguments.bundle)
    trained = open_model(arguments.run) if arguments.average is None else open_average(arguments.run, arguments.average)
    if trained.averaged:
        log.info(f"Averaging the checkpoints of updates {', '.join(map(str, trained.averaged))}")
    trained.warn_unless_it_speaks()
    if trained.verdict and trained.verdict["state"] == "not_learning":
        log.warning("The monitor found that this model is not learning its text. `tts-ds status RUN` says why.")
    # The model is built without its weights, which are copied from file to file one at a time.
    model = trained.outline(lambda build: build_deferred(build).model)
    if arguments.format == "transformers":
        from tts_ds.inference.transformers_export.exporting import export

        export(trained, model, arguments.bundle)
        log.info(f"Exported {trained.path} to {arguments.bundle}. Its README.md shows how to go from text to audio.")
        return
    voices = checked_voices(arguments.voices, trained, model) if arguments.voices else trained.voices
    if arguments.format == "onnx":
        from tts_ds.inference.onnx_export.exporting import export_onnx

        export_onnx(trained, arguments.bundle, arguments.vocoder, voices, arguments.speaker)
        log.info(
            f"Exported {trained.path} to {arguments.bundle}. Its README.md shows how Piper and sherpa-onnx run it."
        )
        return
    export_bundle(trained, model, arguments.bundle, arguments.vocoder, voices)
    log.info(f"Exported {trained.path} to {arguments.bundle}")
    if isinstance(model, Synthesizes):
        log.info(f"Try it: tts-ds synth {shlex.quote(str(arguments.bundle))} --text TEXT --out speech.wav")
