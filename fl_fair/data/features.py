"""A model's inputs, kept compact until a batch is needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Rows of `width` inputs: `numbers`, and indicators, of which few are 1.

    Attributes:
        numbers: The standardised numbers, `[rows, numbers]`.
        ones: For each categorical column, which input is 1, or -1 if none is.
        places: Which input each of the numbers is, unless they are the first ones.
    """

    numbers: NDArray[np.float32]
    ones: NDArray[np.int32]
    width: int
    places: NDArray[np.intp] | None = None

    def dense(self, index: ArrayLike) -> NDArray[np.float32]:
        """The inputs of the rows at `index`, in an array of shape `index.shape + (width,)`."""
        index = np.asarray(index, dtype=np.intp)
        rows = index.reshape(-1)
        size = rows.size * self.width
        # One spare cell at the end takes the ones that belong nowhere.
        cells = np.zeros(size + 1, dtype=np.float32)
        ones = self.ones.take(rows, axis=0)
        targets = ones + np.arange(0, size, self.width)[:, None]
        targets[ones < 0] = size
        cells[targets.reshape(-1)] = 1
        inputs = cells[:size].reshape(rows.size, self.width)
        places = slice(self.numbers.shape[1]) if self.places is None else self.places
        inputs[:, places] = self.numbers.take(rows, axis=0)
        return inputs.reshape(*index.shape, self.width)

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        """The rows of all parts, in order. They must come from one encoding."""
        (width,) = {part.width for part in parts}
        numbers = np.concatenate([part.numbers for part in parts])
        return cls(numbers, np.concatenate([part.ones for part in parts]), width, parts[0].places)

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"Features(rows={len(self)}, width={self.width})"


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows ready for a model. `groups` and `labels` are positions in the encoding's names."""

    features: Features
    groups: NDArray[np.int64]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)
