"""Import a checkpoint of F5-TTS or E2 TTS as a bundle, or export a model to the f5-tts package."""

import argparse

from tts_ds.utils.files import user_path

_IMPORT = "Make a bundle from an F5-TTS checkpoint."
_EXPORT = "Write model.safetensors, vocab.txt and config.yaml for the f5-tts package."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    ways = parser.add_subparsers(dest="way", required=True)
    inward = ways.add_parser("import", help=_IMPORT, description=_IMPORT)
    inward.add_argument("checkpoint", metavar="CHECKPOINT", type=user_path, help="a .safetensors or .pt file")
    inward.add_argument("out", metavar="BUNDLE", type=user_path, help="a new folder")
    inward.add_argument("--vocab", metavar="FILE", type=user_path, help="default: vocab.txt beside the checkpoint")
    inward.add_argument(
        "--config",
        metavar="NAME|FILE",
        help="f5-tts's config, such as F5TTS_v1_Base or F5TTS_Base (default: config.yaml beside the checkpoint)",
    )
    outward = ways.add_parser("export", help=_EXPORT, description=_EXPORT)
    outward.add_argument("source", metavar="RUN|BUNDLE", help="a model of the flow family with filler tokens")
    outward.add_argument("out", metavar="FOLDER", type=user_path, help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    from tts_ds.inference.f5.exporting import export_f5
    from tts_ds.inference.f5.importing import import_f5

    if arguments.way == "import":
        import_f5(arguments.checkpoint, arguments.out, arguments.vocab, arguments.config)
    else:
        export_f5(arguments.source, arguments.out)
    print(arguments.out)
