"""Copy the launch scripts and the DeepSpeed files to a folder, to run or edit."""

import argparse
import shutil
from pathlib import Path

from tts_ds.errors import UserError
from tts_ds.utils.console import log
from tts_ds.utils.files import shipped_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where to write launch/ and ds_configs/")


def run(arguments: argparse.Namespace) -> None:
    targets = [arguments.folder / name for name in ("launch", "ds_configs")]
    if taken := [target for target in targets if target.exists()]:
        raise UserError(f"{taken[0]} exists, and is not replaced. Give another folder.")
    try:
        for target in targets:
            shutil.copytree(shipped_folder(target.name), target)
        for script in targets[0].glob("*.sh"):
            script.chmod(0o755)
    except OSError as error:
        raise UserError(f"{arguments.folder} cannot be written ({error}). Give another folder.") from error
    log.info(f"Wrote {targets[0]} and {targets[1]}")
