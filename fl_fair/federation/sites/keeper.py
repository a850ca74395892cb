"""Runs a command, and leaves none of its descendants behind: `keeper.py SCRATCH COMMAND...`.

They are stopped when the command ends, on SIGTERM, or when standard input closes. The launcher
holds the other end of that pipe, so this also works when the launcher is killed outright. The
keeper then removes the launcher's scratch folder, which holds the keys.

It is run as a script, so that it starts without importing the package.
"""

import ctypes
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

# For a node to tell its SuperLink that it leaves.
_GRACE_SECONDS = 10
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LINUX = sys.platform == "linux"


def keep(scratch: str, command: list[str]) -> int:
    signalled: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signalled.append(number))
    # Flower's helpers detach themselves, and outlive a node that is killed.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    family: set[psutil.Process] = set()
    orphaned = False
    while not (signalled or orphaned) and child.poll() is None:
        orphaned = bool(select.select([sys.stdin], [], [], 0.2)[0])
        if not _LINUX:  # elsewhere an orphan is lost to us, unless it was seen in time
            family = _living(family | _descendants())

    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    while remaining := _living(family | _descendants()):
        _send(remaining, signal.SIGKILL)
        time.sleep(0.02)
    status = child.wait()
    psutil.wait_procs(_descendants(), timeout=1)  # reaps them
    if orphaned:
        shutil.rmtree(scratch, ignore_errors=True)
    return status if status >= 0 else 128 - status


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _living(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    living = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1], sys.argv[2:]))
