"""A table's cells, which know how uncertain they are, whatever the cause.

A cell varies from sample to sample, the more so if its rows have unequal weights or come several
to a person, and it may hold privacy noise. Each cause is a *layer* in the shape of the counts. All
layers add up when cells do, so code that slices and sums cells never needs to ask for any of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats, Table, ratio, total
from fl_fair.core.errors import InputError
from fl_fair.counts.laplace import discrete_laplace
from fl_fair.counts.noise import CellNoise

# Noise alone puts under one empty cell in a hundred this many standard deviations above zero.
_CLEAR = 3
# For the total of a table, on which a whole result rests.
_CLEAR_IN_ALL = 5
_NOISE = "noise at "
# The layers other than the noise, each with its key in plain data.
_STORED = {"count": "counts", "rows": "row_counts", "squares": "squares", "clustered": "clustered"}


@dataclass(frozen=True, eq=False)
class Cells:
    """Counts along any axes, with the layers that say how far they can be trusted.

    Attributes:
        count: Numbers of rows as integers, or sums of weights. With noise, they may be negative.
        rows: The numbers of rows behind sums of weights, if they are known.
        squares: The variance of `count` from sample to sample: the sum of the squared weights,
            and more where a person's rows move together. It is `None` for independent rows without
            weights, whose variance is their number, and for weights of which nothing is known.
        noise: The privacy noise in `count`.
        clustered: Where people have several rows, the variance that `count` would have if all of a
            person's rows moved together. Their group does, and their decisions only partly.
    """

    count: Table
    rows: Table | None = None
    squares: Table | None = None
    noise: CellNoise | None = None
    clustered: Table | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count.shape

    @property
    def weighted(self) -> bool:
        return self.rows is not None or self.count.dtype.kind == "f"

    @property
    def is_plain(self) -> bool:
        """Whether these are exact numbers of independent rows, for which tests can be exact."""
        return self.squares is None and self.noise is None and not self.weighted

    @property
    def is_sample(self) -> bool:
        """Whether the cells say how much evidence they hold. Bare probabilities do not."""
        return not np.isnan(self.sampling_variance).any()

    @property
    def sampling_variance(self) -> Table:
        """It is NaN where it is not known, and so is every limit that rests on it."""
        if self.squares is not None:
            return self.squares
        return np.full(self.shape, np.nan) if self.weighted else self.count

    @property
    def noise_variance(self) -> Floats:
        return np.zeros(self.shape) if self.noise is None else self.noise.variance

    @property
    def design_effect(self) -> Floats:
        """How much of `count` says as much as one independent row does."""
        if self.squares is None and not self.weighted:
            return np.ones(self.shape)
        effect = ratio(self.sampling_variance, self.count, undefined=1)
        return np.where(effect <= 0, 1, effect)

    def design_effect_within(self, whole: "Cells") -> Floats:
        """The same for cells that are each part of a `whole`, allowing for heavy rows not yet seen.

        It is at least the whole's, or as much less as cells of its kind are lighter. And each
        cell gets one more row, which is typical of its kind or of its whole.
        """
        if self.squares is None:
            return np.broadcast_to(self.design_effect, np.broadcast_shapes(self.shape, whole.shape))
        # Along an axis where the whole has one place, the cells are of different kinds.
        places = tuple(at for at, size in enumerate(self.shape) if whole.shape[at] == size)
        alike, overall = self.sum(places, keepdims=True), whole.sum().design_effect
        typical = np.where(alike.count > 0, alike.design_effect, overall)
        own, wider = self.design_effect, whole.design_effect
        rows = self.count.clip(0) / own
        with_one_more = (rows * own + np.maximum(wider, typical)) / (rows + 1)
        return np.maximum(with_one_more, wider * np.minimum(typical / overall, 1))

    @property
    def as_people(self) -> "Cells":
        """The cells for a question about who the people are, such as their mix of groups."""
        return self if self.clustered is None else replace(self, squares=self.clustered)

    @property
    def has_rows(self) -> NDArray[np.bool_]:
        """Where there are rows beyond doubt."""
        return self.count > _CLEAR * np.sqrt(self.noise_variance.clip(0))

    @property
    def may_have_rows(self) -> NDArray[np.bool_]:
        return (self.count > 0) | (self.noise_variance > 0)

    @property
    def hidden(self) -> NDArray[np.bool_]:
        """Where privacy noise hides whether there are rows."""
        return self.may_have_rows & ~self.has_rows

    @property
    def is_empty(self) -> bool:
        """Whether there are surely no rows, which noisy cells never tell."""
        return not (self.count.any() or self.noise_variance.any())

    @property
    def shows_through_noise(self) -> bool:
        """Whether all cells together hold rows, beyond what their privacy noise could make up."""
        return bool(self.count.sum() > _CLEAR_IN_ALL * np.sqrt(self.noise_variance.sum()))

    @property
    def floored(self) -> Table:
        """The counts with at least one row in each noisy cell, so that shares of them exist."""
        return np.maximum(self.count, self.noise_variance > 0)

    @property
    def shown_rows(self) -> Table:
        """The numbers of rows, as far as noise shows them, or NaN if only weights are known."""
        if self.rows is not None:
            return self.rows
        return np.full(self.shape, np.nan) if self.weighted else self.count.clip(0)

    @property
    def sizes(self) -> Table:
        """What says which cells are large: their rows, or failing that their weights."""
        return self.count.clip(0) if self.rows is None else self.rows

    def map(self, change: Callable[[Table], Any]) -> "Cells":
        """The cells after a `change` that only moves, selects, adds up or pads them."""
        return Cells.join([self], lambda tables: change(tables[0]))

    @staticmethod
    def join(parts: Sequence["Cells"], join: Callable[[list[Table]], Any]) -> "Cells":
        """The cells that `join` stacks or adds up from several tables, whose layers may differ."""

        def joined(tables: list[Table]) -> Table:
            return np.asarray(join(tables))

        rows = squares = noise = clustered = None
        # One part's unknown rows or weights leave those of the whole unknown.
        weighted = [part for part in parts if part.weighted]
        if weighted and all(part.rows is not None for part in weighted):
            rows = joined([part.shown_rows for part in parts])
        known = all(part.squares is not None for part in weighted)
        if known and any(part.squares is not None for part in parts):
            squares = joined([part.sampling_variance for part in parts])
        if known and any(part.clustered is not None for part in parts):
            clustered = joined([part.as_people.sampling_variance for part in parts])
        if noises := [part.noise for part in parts if part.noise is not None]:
            epsilons = sorted({epsilon for each in noises for epsilon in each.draws})
            draws = {key: joined([_draws(part, key) for part in parts]) for key in epsilons}
            noise = CellNoise(draws, any(each.seeded for each in noises))
        return Cells(joined([part.count for part in parts]), rows, squares, noise, clustered)

    @staticmethod
    def stack(parts: Sequence["Cells"], axis: int = 0) -> "Cells":
        return Cells.join(parts, lambda tables: np.stack(tables, axis))

    @staticmethod
    def concatenate(parts: Sequence["Cells"], axis: int = 0) -> "Cells":
        return Cells.join(parts, lambda tables: np.concatenate(tables, axis))

    def __getitem__(self, key: Any) -> "Cells":
        return self.map(lambda table: table[key])

    def __add__(self, other: "Cells") -> "Cells":
        return Cells.join([self, other], lambda tables: tables[0] + tables[1])

    def __sub__(self, part: "Cells") -> "Cells":
        """The rest of these cells, once a `part` that was added into them is taken out."""
        return Cells.join([self, part], lambda tables: tables[0] - tables[1])

    def sum(self, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> "Cells":
        if isinstance(axis, int) and not keepdims:
            return self.map(lambda table: total(table, axis))
        return self.map(lambda table: table.sum(axis, keepdims=keepdims))

    def einsum(self, subscripts: str) -> "Cells":
        return self.map(lambda table: np.einsum(subscripts, table))

    def swapaxes(self, one: int, other: int) -> "Cells":
        return self.map(lambda table: table.swapaxes(one, other))

    def scaled(self, factor: Any) -> "Cells":
        """The cells with each row's weight multiplied by `factor`."""
        clustered = None if self.clustered is None else self.clustered * factor**2
        rows = None if self.weighted and self.rows is None else self.shown_rows * (factor != 0)
        noise = self.noise and self.noise.map(lambda draws: draws * factor**2)
        return Cells(
            self.count * factor, rows, self.sampling_variance * factor**2, noise, clustered
        )

    def with_noise(self, epsilon: float, seed: int | None = None) -> "Cells":
        """The cells with one more draw of discrete Laplace noise in each."""
        if self.weighted or self.squares is not None:
            raise InputError(
                "Privacy noise needs plain counts of rows: a row with a large weight, or a person "
                "with many rows, would show through it. Count without the weights or the persons."
            )
        noise = CellNoise.on_every_cell(epsilon, self.shape, seeded=seed is not None)
        return self + Cells(discrete_laplace(epsilon, self.shape, seed), noise=noise)

    def layers(self) -> dict[str, Table]:
        """Each layer by name, as for the columns of a data frame. `is_layer` knows the names."""
        layers = {name: getattr(self, name) for name in _STORED}
        if self.noise is not None:
            layers |= {f"{_NOISE}{key!r}": draws for key, draws in self.noise.draws.items()}
        return {name: layer for name, layer in layers.items() if layer is not None}

    @staticmethod
    def is_layer(name: str) -> bool:
        return name in _STORED or name.startswith(_NOISE)

    @classmethod
    def from_layers(cls, layers: Mapping[str, Table]) -> "Cells":
        """Read what `layers` returned, of noise that was not seeded."""
        draws = {
            float(name.removeprefix(_NOISE)): layer
            for name, layer in layers.items()
            if name.startswith(_NOISE) and layer.any()
        }
        named = {name: layer for name, layer in layers.items() if name in _STORED}
        return cls(**named, noise=CellNoise(draws) if draws else None)

    def to_dict(self) -> dict[str, Any]:
        """Noisy cells get a key of their own, so that a reader that knows no noise finds none."""
        layers = self.layers()
        plain = {key: layers[name].tolist() for name, key in _STORED.items() if name in layers}
        if self.noise is not None:
            plain |= {"noisy_counts": plain.pop("counts"), "noise": self.noise.to_dict()}
        return plain

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Cells":
        """Read what `to_dict` returned. Other keys are ignored."""
        noisy = "noisy_counts" in plain or plain.get("noise") is not None
        if noisy and ("counts" in plain or not {"noisy_counts", "noise"} <= plain.keys()):
            raise InputError(
                "A table with noise has the keys 'noisy_counts' and 'noise', not 'counts'."
            )
        if not noisy and "counts" not in plain:
            raise InputError(f"The key 'counts' is missing; found {list(plain)}.")
        count = _numbers(plain, "noisy_counts" if noisy else "counts")
        layers = {}
        for name, key in _STORED.items():
            if name != "count" and plain.get(key) is not None:
                layers[name] = layer = _numbers(plain, key)
                if layer.shape != count.shape or not (noisy or (layer >= 0).all()):
                    shape = list(count.shape)
                    raise InputError(f"{key} must have the shape {shape}, and no negative number.")
        noise = CellNoise.from_dict(plain["noise"], count.shape) if noisy else None
        return cls(count, **layers, noise=noise)


def _draws(cells: Cells, epsilon: float) -> Table:
    if cells.noise is None or epsilon not in cells.noise.draws:
        return np.zeros(cells.shape, dtype=np.int64)
    return cells.noise.draws[epsilon]


def _numbers(plain: Mapping[str, Any], key: str) -> Table:
    try:
        table = np.array(plain[key])
        if table.dtype.kind != "i":
            table = table.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key} must be a regular array of numbers: {error}") from None
    return table
