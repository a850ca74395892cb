"""The default for users' tables: natural clients if there are any, and otherwise `iid`."""

from dataclasses import dataclass

from fl_fair.core.errors import InputError
from fl_fair.data.partitions.column import Natural
from fl_fair.data.partitions.iid import Iid


@dataclass(frozen=True, kw_only=True)
class Auto(Natural):
    clients: int | None

    def dealer(self, *, natural_clients: bool) -> Iid | None:
        if not natural_clients:
            return Iid(clients=2 if self.clients is None else self.clients)
        if self.clients is not None:
            raise InputError(
                "This data has clients of its own, so partition.clients does not apply. To pool "
                "their rows and deal them anew, add partition=iid."
            )
        return None


build = Auto
