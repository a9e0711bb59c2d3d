"""Flags that several commands share. This file loads without torch."""

import argparse

PRECISIONS = ("auto", "fp32", "bf16")


def add_precision(parser: argparse.ArgumentParser) -> None:
    """Add --precision to a command that runs a trained model."""
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="of the model's large layers (default: bf16 where the device has it, and else fp32)",
    )
