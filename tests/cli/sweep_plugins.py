"""What a researcher might plug in, and some ways for it to go wrong."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import torch


def round_robin(groups, rng, clients, fault=None, note=None):
    if note:
        Path(note).write_text(str(torch.get_num_threads()))
    if fault == "raise":
        raise ZeroDivisionError("a bug")
    if fault == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "exit":
        raise SystemExit(-1)
    if fault == "interrupt":
        raise KeyboardInterrupt
    return rng.permutation(len(groups)) % clients


def small_logits():
    return lambda x, logits, z, y: logits.square().mean()


def dies_once(mark, stall):
    def loss(x, logits, z, y):
        with suppress(FileExistsError):
            Path(mark).touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        if Path(stall).exists():
            Path(stall).write_text("stalled")
            time.sleep(3600)
        return logits.square().mean()

    return loss
