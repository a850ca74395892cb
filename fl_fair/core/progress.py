"""Long work says how far it has come. Nobody listens unless a display has asked to."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(eq=False)
class Work:
    """The worker raises `done` towards `total`, which is `None` if the end cannot be foreseen."""

    title: str
    total: int | None = None
    done: int = 0


# A watcher is entered when a piece of work starts, and left when it ends. Pieces nest.
Watcher = Callable[[Work], AbstractContextManager[object]]

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=nullcontext)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Show the watcher every piece of work that starts within the block."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def working(title: str, total: int | None = None) -> Iterator[Work]:
    """Announce a piece of work. The block raises its `done` as it goes."""
    work = Work(title, total)
    with _watcher.get()(work):
        yield work
