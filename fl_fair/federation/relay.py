"""Carries a server's rounds, warnings and ending to the launcher, when that is another process.

Flower discards the output of a server's process. The run directory would not do either: it holds
no warnings, and on a full disk it cannot say why the run stopped.
"""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fl_fair.core.counts import Counts
from fl_fair.core.errors import FlFairError, FlFairWarning, InputError, RunError
from fl_fair.core.names import as_name
from fl_fair.runs.round import Attendance, Round

# In the run config: the file that the launcher reads, a JSON object a line.
KEY = "relay"


@contextmanager
def sending(path: Path) -> Iterator[Callable[[Round], None]]:
    """Relay the warnings and the outcome of the block. Gives the function that relays a round."""

    def send(**event: Any) -> None:
        # The run matters more than the news of it.
        with suppress(OSError), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def send_round(result: Round) -> None:
        send(
            round=result.number,
            counts=result.counts.to_dict(),
            figures=dict(result.figures),
            attendance=vars(result.attendance),
        )

    with warnings.catch_warnings():
        warnings.simplefilter("always", FlFairWarning)
        warnings.showwarning = lambda message, *origin, **more: send(warning=str(message))
        try:
            yield send_round
        except Exception as error:
            cause = str(error) if isinstance(error, FlFairError) else repr(error)
            send(error=cause, bad_input=isinstance(error, InputError))
            raise
    send(done=True)


class Receiver:
    def __init__(self, path: Path, on_round: Callable[[Round], object]) -> None:
        self.path = path
        self.partial = False
        self._on_round = on_round
        self._position = 0
        self._done = False
        path.touch()

    def receive(self) -> bool:
        """Act on what has arrived, raising the server's error. True once the server is done."""
        with self.path.open("rb") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        for line in lines:
            try:
                event = json.loads(line)
            except json.JSONDecodeError:  # cut short by a full disk
                continue
            self._handle(event)
        return self._done

    def _handle(self, event: dict[str, Any]) -> None:
        if "warning" in event:
            warnings.warn(event["warning"], FlFairWarning, stacklevel=2)
        elif "error" in event:
            raise (InputError if event["bad_input"] else RunError)(event["error"])
        elif "round" in event:
            attendance: dict[str, Any] = {
                key: tuple(map(as_name, value)) if isinstance(value, list) else value
                for key, value in event["attendance"].items()
            }
            result = Round(
                number=event["round"],
                counts=Counts.from_dict(event["counts"]),
                figures=event["figures"],
                attendance=Attendance(**attendance),
            )
            self.partial |= result.attendance.partial
            self._on_round(result)
        else:
            self._done = True
