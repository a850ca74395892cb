"""One line on a terminal that says what a long analysis is doing, and vanishes when it is done."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Timer

from rich.console import Console
from rich.live import Live
from rich.text import Text

from fl_fair.core.progress import Work, watched_by

# Seconds until a command shows the line, and until each later piece of its work does.
_PATIENCE, _MOMENT = 1.5, 0.2


def show_progress() -> AbstractContextManager[None]:
    """Within this, long work shows on standard error if that is a terminal."""
    return watched_by(_Line().watch) if sys.stderr.isatty() else nullcontext()


class _Line:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._works: list[Work] = []

    @contextmanager
    def watch(self, work: Work) -> Iterator[None]:
        self._works.append(work)
        try:
            with self._shown() if len(self._works) == 1 else nullcontext():
                yield
        finally:
            self._works.pop()

    @contextmanager
    def _shown(self) -> Iterator[None]:
        live = Live(
            console=Console(stderr=True),
            get_renderable=self._text,
            transient=True,
            redirect_stdout=False,
        )
        timer = Timer(max(self._start + _PATIENCE - time.monotonic(), _MOMENT), live.start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            live.stop()

    def _text(self) -> Text:
        line = "; ".join(map(_described, self._works.copy()))
        seconds = time.monotonic() - self._start
        return Text(f"fl-fair, {seconds:.0f} s: {line}", no_wrap=True, overflow="ellipsis")


def _described(work: Work) -> str:
    if work.total is not None:
        return f"{work.title}, {work.done:,} of {work.total:,}"
    return f"{work.title}, step {work.done:,}" if work.done else work.title
