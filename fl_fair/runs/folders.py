"""Makes the folders that results go to, or says why it cannot."""

from datetime import datetime
from itertools import count
from pathlib import Path

from fl_fair.errors import InputError


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def fresh_path(parent: Path) -> Path:
    """Make a new, empty directory, named after the present time."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if path.exists():
                continue
            raise InputError(f"{parent} is not a folder. Name an output_dir.") from None
        except OSError as error:
            raise InputError(f"Cannot make {path}: {error.strerror}. Name an output_dir.") from None
        break
    return path
