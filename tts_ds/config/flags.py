"""Defines the flags that several commands share. This file loads without torch."""

import argparse

# The formats in which speech is written to files, by their endings.
FILE_FORMATS = ("wav", "flac", "mp3", "opus")
PRECISIONS = ("auto", "fp32", "bf16")


def add_precision(parser: argparse.ArgumentParser) -> None:
    """Add --precision to a command that runs a trained model."""
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="precision of the model's large layers (default: bf16 if the device has it, else fp32)",
    )
