"""Import a checkpoint of F5-TTS or E2 TTS as a bundle, or export a model to the f5-tts package."""

import argparse

from tts_ds.utils.files import user_path

_IMPORT = "Make a bundle from an F5-TTS checkpoint."
_EXPORT = "Write model.safetensors, vocab.txt and config.yaml for the f5-tts package."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    directions = parser.add_subparsers(dest="direction", required=True)
    importing = directions.add_parser("import", help=_IMPORT, description=_IMPORT)
    importing.add_argument("checkpoint", metavar="CHECKPOINT", type=user_path, help="a .safetensors or .pt file")
    importing.add_argument("out", metavar="BUNDLE", type=user_path, help="a new output folder")
    importing.add_argument(
        "--vocab", metavar="FILE", type=user_path, help="the vocabulary (default: vocab.txt beside the checkpoint)"
    )
    importing.add_argument(
        "--config",
        metavar="NAME|FILE",
        help="f5-tts's config, such as F5TTS_v1_Base (default: config.yaml beside the checkpoint)",
    )
    exporting = directions.add_parser("export", help=_EXPORT, description=_EXPORT)
    exporting.add_argument("model", metavar="RUN|BUNDLE", help="a flow model with filler tokens")
    exporting.add_argument("out", metavar="FOLDER", type=user_path, help="a new output folder")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.inference.f5.exporting import export_f5
    from tts_ds.inference.f5.importing import import_f5

    if arguments.direction == "import":
        import_f5(arguments.checkpoint, arguments.out, arguments.vocab, arguments.config)
    else:
        export_f5(arguments.model, arguments.out)
    print(arguments.out)
