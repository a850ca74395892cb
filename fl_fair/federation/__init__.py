"""Flower: what a client and the server do, and where they run.

For an existing Flower app, `FairnessMonitor` on the server and `counts_record` in the client
are all it takes.
"""

from typing import TYPE_CHECKING, Any

from fl_fair.core.installation import require_flower
from fl_fair.federation.isolation import silence_flower

# Flower reads these switches once, when it is imported.
silence_flower()

if TYPE_CHECKING:
    from fl_fair.federation.monitor import FairnessMonitor
    from fl_fair.federation.record import counts_record

__all__ = ["FairnessMonitor", "counts_record"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        require_flower(name)
    # On demand, since a deployed client imports everything again for each message.
    if name == "counts_record":
        from fl_fair.federation.record import counts_record

        return counts_record
    if name == "FairnessMonitor":
        from fl_fair.federation.monitor import FairnessMonitor

        return FairnessMonitor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
