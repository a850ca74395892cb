"""Writes a rule with a part for each site. The parts in a folder are always of one rule."""

import hashlib
import os
import re
import shutil
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fl_fair.core.errors import InputError, RunError
from fl_fair.core.names import Name, display
from fl_fair.core.storage import make_folder, sync_folder, write_atomically
from fl_fair.rules.rule import Rule, load_rule, rule_text

_ENDING = ".rule.json"


def part_paths(folder: Path, clients: Sequence[Name]) -> dict[Name, Path]:
    """A file for each site, named after it as far as a file's name allows.

    Where that makes two alike, each gets a digest of its own name, so that none takes another's.
    """
    stems = {
        client: re.sub(r"[^\w-]+", "_", display(client)).strip("_-")[:50] or "site"
        for client in clients
    }
    taken = Counter(stem.casefold() for stem in stems.values())
    for client, stem in stems.items():
        if taken[stem.casefold()] > 1:
            digest = hashlib.sha256(repr(client).encode()).hexdigest()
            stems[client] = f"{stem}.{digest[:8]}"
    return {client: folder / f"{stem}{_ENDING}" for client, stem in stems.items()}


def check_parts_folder(folder: Path, whole: Path, *, overwrite: bool) -> None:
    """Refuse a folder whose old parts may not go, or in which the `whole` rule would be one."""
    if whole.name.endswith(_ENDING) and whole.resolve().parent == folder.resolve():
        raise InputError(f"{whole} would pass for a site's part. Name another output.")
    for path in _old_parts(folder):
        if not overwrite:
            raise InputError(f"{path} exists. Name another folder, or give --overwrite.")
        if len(load_rule(path).clients) > 1:
            raise InputError(f"{path} is not a site's part, and would be lost. Move it first.")


def write_rule(
    rule: Rule, path: Path, folder: Path | None, parts: Mapping[Name, Path], *, overwrite: bool
) -> None:
    """Write the whole rule, and put its `parts` in the place of all that the `folder` holds."""
    if folder is None:
        write_atomically(path, rule_text(rule), overwrite=overwrite)
        return
    make_folder(folder)
    texts = {parts[name]: rule_text(rule.part(at)) for at, name in enumerate(rule.clients)}
    try:
        with _uninterrupted(), tempfile.TemporaryDirectory(prefix=".", dir=folder) as drafts:
            for part, text in texts.items():
                write_atomically(draft := Path(drafts, part.name), text)
                if part.exists():
                    shutil.copymode(part, draft)
            write_atomically(path, rule_text(rule), overwrite=overwrite)
            # The old parts go first, so that even a power cut leaves none beside a new one.
            targets = {part: Path(os.path.realpath(part)) for part in texts}
            for old in _old_parts(folder):
                targets.get(old, old).unlink(missing_ok=True)
            sync_folder(folder)
            for part, target in targets.items():
                shutil.move(Path(drafts, part.name), target)
            sync_folder(folder)
    except OSError as error:
        raise RunError(f"Cannot write into {folder}: {error.strerror or error}.") from error


def _old_parts(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{_ENDING}"))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and a request to end until the block is done."""
    caught: list[int] = []
    held = (signal.SIGINT, signal.SIGTERM)
    before = {}
    if threading.current_thread() is threading.main_thread():  # No other gets signals.
        before = {kind: signal.signal(kind, lambda kind, _: caught.append(kind)) for kind in held}
    try:
        yield
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
        for number in caught:
            signal.raise_signal(number)
