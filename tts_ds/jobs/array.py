"""The identity of one among several commands that share a job, such as the tasks of a Slurm array."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tts_ds.errors import UserError


@dataclass(frozen=True)
class ArrayTask:
    """One of `count` commands that share a job, as in a Slurm array. It takes every `count`-th piece, from `index`."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UserError(f"--part is {self}. Parts count from 0: those of four are 0/4 to 3/4.")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, written: str) -> Self:
        """Return the task that the value of `--part`, such as `0/4`, names."""
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", written)):
            raise UserError(f"--part is {written}. Give I/N, such as 0/4 for the first of four.")
        return cls(int(found[1]), int(found[2]))

    @classmethod
    def of_slurm(cls, environment: Mapping[str, str]) -> Self:
        """Return the task that Slurm's environment variables name. Outside an array it is task 0 of 1."""
        prefix = "SLURM_ARRAY_TASK_"
        given = {name.removeprefix(prefix): value for name, value in environment.items() if name.startswith(prefix)}
        if not given.get("ID"):
            return cls()
        try:
            first, count, step = int(given.get("MIN", 0)), int(given["COUNT"]), int(given.get("STEP", 1))
            index, rest = divmod(int(given["ID"]) - first, step)
            last = first + (count - 1) * step
            if not rest and 0 <= index < count and int(given.get("MAX", last)) == last:
                return cls(index, count)
        except (KeyError, ValueError, ZeroDivisionError):
            pass
        found = ", ".join(f"{prefix}{name}={value}" for name, value in sorted(given.items()))
        raise UserError(f"The Slurm array is not a plain range ({found}). Use one, or give each task its --part I/N.")
