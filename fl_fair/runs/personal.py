"""The file of personal models: for each client, the weights that differ from the shared ones."""

from collections.abc import Mapping
from pathlib import Path

from fl_fair.core.names import Name, as_name
from fl_fair.core.packing import Arrays
from fl_fair.runs.checkpoint import pack, unpack
from fl_fair.runs.reading import parsing


def pack_personal(models: Mapping[Name, Arrays], *, round: int) -> bytes:
    """An array is called `POSITION/NAME`, by its client's position in the list `clients`."""
    arrays = {
        f"{position}/{name}": array
        for position, own in enumerate(models.values())
        for name, array in own.items()
    }
    return pack(arrays, round=round, clients=list(models))


def read_personal(path: Path) -> dict[Name, Arrays]:
    arrays, notes = unpack(path)
    with parsing(path):
        clients = [as_name(name) for name in notes["clients"]]
        models: dict[Name, Arrays] = {name: {} for name in clients}
        for key, array in arrays.items():
            position, name = key.split("/", 1)
            models[clients[int(position)]][name] = array
    return models
