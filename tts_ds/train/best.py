"""RUN/best, a link to the checkpoint that was evaluated best. It is relative, so the run can be moved."""

import errno

from tts_ds import console, storage
from tts_ds.run_folder import RunFolder


def link_best(run: RunFolder, update: int | None) -> None:
    """A link that cannot be made costs a warning: the checkpoint itself is kept either way."""
    target = run.checkpoint(update or 0).relative_to(run.path)
    temporary = run.path / f".{run.best.name}.tmp"
    try:
        is_link = run.best.is_symlink()
        if update is None:
            if is_link and run.best.readlink().parent == target.parent:
                run.best.unlink()
        elif run.best.exists() and not is_link:
            raise OSError(errno.EEXIST, "something else has that name")
        elif not (is_link and run.best.readlink() == target):
            temporary.unlink(missing_ok=True)
            temporary.symlink_to(target, target_is_directory=True)
            temporary.replace(run.best)
            storage.sync(run.path)
    except OSError as error:
        console.warn(f"{run.best} cannot be linked ({error.strerror}). The best checkpoint is {run.path / target}.")
