"""Writing a .npy file piece by piece, so that an array with a row for each clip is never all in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tts_ds.data.format import storage


class ArrayWriter:
    """An array that grows in a file. `rows` counts what has been appended."""

    def __init__(self, file: BinaryIO, dtype: DTypeLike, row_shape: tuple[int, ...]) -> None:
        self._file, self._dtype, self._row_shape = file, np.dtype(dtype), row_shape
        self.rows = 0
        self.write_header()

    def append(self, values: NDArray[Any]) -> None:
        self._file.write(values.astype(self._dtype, copy=False).tobytes())
        self.rows += len(values)

    def write_header(self) -> None:
        """Write the header for the rows so far. NumPy pads it, so that its length is the same for any number."""
        self._file.seek(0)
        header = {"descr": np.lib.format.dtype_to_descr(self._dtype), "fortran_order": False}
        np.lib.format.write_array_header_1_0(self._file, header | {"shape": (self.rows, *self._row_shape)})


@contextmanager
def writing_array(location: str, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> Iterator[ArrayWriter]:
    """Yield a writer whose array appears at `location`, a path or a URL, if the block ends without an error."""
    with storage.writing(location) as file:
        writer = ArrayWriter(file, dtype, row_shape)
        yield writer
        writer.write_header()
