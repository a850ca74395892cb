"""Where the shipped config is, and what to install where fl-fair-skinny is not enough."""

from importlib.util import find_spec
from pathlib import Path

from fl_fair.core.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_FOR_TRAINING = ("torch", "flwr", "hydra")


class MissingPackageError(InputError, ImportError):
    """The work needs a package that is not installed."""


def lacking_for_training() -> list[str]:
    return [package for package in _FOR_TRAINING if not find_spec(package)]


def require_full(work: str) -> None:
    if lacking := lacking_for_training():
        # The two distributions hold the same files, so the one must go before the other comes.
        raise MissingPackageError(
            f"{work} needs the full fl-fair, and this environment lacks {', '.join(lacking)}. Run "
            "`pip uninstall fl-fair-skinny`, and then `pip install .` in a clone of fl-fair."
        )


def require_extra(work: str, extra: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise MissingPackageError(
            f"{work} needs the extra `{extra}`. In a clone of fl-fair, run "
            f'`pip install ".[{extra}]"`.'
        )


def require_flower(work: str) -> None:
    if not find_spec("flwr"):
        raise MissingPackageError(f"{work} needs Flower. Run `pip install 'flwr>=1.42,<1.43'`.")
