"""A `.npy` file, or a NumPy array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from .base import InterfaceError, Space, Violation, describe_error
from .bounds import Bounded

# Families of dtypes, by NumPy's codes for their kinds.
_FAMILIES = {"float": "f", "int": "iu"}


@dataclass
class Array(Bounded, Space):
    file: str | None
    dtype: str = "float"
    shape: Sequence[int | None] | None = None
    low: float | None = None
    high: float | None = None

    @property
    def _path(self) -> str:
        return self.file or "array"

    def describe(self) -> str:
        what = f"`{self.file}`: an array saved with `numpy.save`" if self.file else "A NumPy array"
        values = f" Values: {bounds}." if (bounds := self._bounds.describe()) else ""
        return f"{what}. Type: {self.dtype}. Shape: {self._describe_shape()}.{values}"

    def check(self, candidate_dir: Path | str) -> list[Violation]:
        if self.file is None:
            return [Violation(self._path, "has no file to check", "a call of check_value")]
        read_array = _numpy().lib.format.read_array
        try:
            with Path(candidate_dir, self.file).open("rb") as file:
                array = read_array(file, allow_pickle=False)
        except Exception as error:  # noqa: BLE001  A damaged header can raise almost anything.
            fault = f"cannot be read: {describe_error(error)}"
            return [Violation(self.file, fault, "a .npy file without pickled objects")]
        return self.check_value(array)

    def check_value(self, array: Any, /) -> list[Violation]:
        if not (hasattr(array, "dtype") and hasattr(array, "shape")):
            return [Violation(self._path, "is not an array", "a NumPy array", type(array).__name__)]
        array = _numpy().asarray(array)
        found = []
        if not self._fits_dtype(array.dtype):
            expected, actual = str(self.dtype), str(array.dtype)
            found.append(Violation(self._path, "has the wrong type", expected, actual))
        if not self._fits_shape(array.shape):
            expected, actual = self._describe_shape(), str(array.shape)
            found.append(Violation(self._path, "has the wrong shape", expected, actual))
        if array.size and array.dtype.kind in "biuf":
            least, most = array.min().item(), array.max().item()
            if not (self._bounds.hold(least) and self._bounds.hold(most)):
                expected, actual = self._bounds.describe(), f"{least} to {most}"
                found.append(Violation(self._path, "is out of bounds", expected, actual))
        return found

    def sample(self, candidate_dir: Path | str, seed: int | None = None) -> None:
        if self.file is None:
            raise InterfaceError("an Array needs a file to be sampled")
        numpy, dtype = _numpy(), self._exact_dtype()
        rng = numpy.random.default_rng(seed)
        shape = (1,) if self.shape is None else [1 if n is None else n for n in self.shape]
        low, high = self._bounds.closed(width=1)
        if dtype.kind in "biu":
            least = math.ceil(low if dtype.kind == "i" else max(low, 0))
            values = rng.integers(least, math.floor(high), shape, dtype, endpoint=True)
        else:
            values = rng.uniform(low, high, shape).astype(dtype)
        path = Path(candidate_dir, self.file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            numpy.save(file, values)

    def _exact_dtype(self) -> Any:
        try:
            return _numpy().dtype(self.dtype)
        except TypeError:
            raise InterfaceError(f"{self.dtype!r} is not a NumPy dtype") from None

    def _fits_dtype(self, dtype: Any) -> bool:
        family = _FAMILIES.get(self.dtype)
        return bool(dtype.kind in family if family else dtype == self._exact_dtype())

    def _fits_shape(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        sizes_fit = all(wanted in (None, size) for wanted, size in zip(self.shape, shape))
        return len(shape) == len(self.shape) and sizes_fit

    def _describe_shape(self) -> str:
        return "any" if self.shape is None else str(tuple(self.shape)).replace("None", "any")


def _numpy() -> ModuleType:
    try:
        import numpy
    except ImportError:
        raise InterfaceError("Array needs NumPy. Add it to the problem's requirements") from None
    return numpy
