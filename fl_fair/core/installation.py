"""Says what to install, where fl-fair-skinny is asked for work that needs the full distribution."""

from importlib.util import find_spec

from fl_fair.core.errors import InputError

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


def require_flower(work: str) -> None:
    if not find_spec("flwr"):
        raise MissingPackageError(f"{work} needs Flower. Run `pip install 'flwr>=1.42,<1.43'`.")
