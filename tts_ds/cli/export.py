"""Write a trained model as a bundle, which speaks without its run, or as a folder for transformers."""

import argparse
import shlex
from pathlib import Path

from tts_ds.utils.console import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its checkpoints")
    parser.add_argument("bundle", metavar="BUNDLE", type=Path, help="a new or empty output folder")
    parser.add_argument(
        "--format",
        choices=("bundle", "transformers"),
        default="bundle",
        help="output format; transformers needs a flat lm model",
    )
    parser.add_argument("--average", type=int, metavar="N", help="average the weights of the last N checkpoints")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.inference.averaging import open_average
    from tts_ds.inference.bundle import check_free, write_bundle
    from tts_ds.inference.loading import open_model
    from tts_ds.train.engine.deferred_init import build_deferred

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
    write_bundle(
        arguments.bundle,
        model,
        trained.recipe,
        trained.tokenizer,
        trained.update,
        trained.verdict,
        trained.weights,
        trained.averaged,
        trained.trained_on,
        trained.speaks,
        trained.is_fine_tuned,
    )
    log.info(f"Exported {trained.path} to {arguments.bundle}")
    log.info(f"Try it: tts-ds synth {shlex.quote(str(arguments.bundle))} --text TEXT --out speech.wav")
