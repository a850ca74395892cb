"""Which settings a private run can cover, and the one kind of error that may leave its clients."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from fl_fair.core.errors import InputError
from fl_fair.core.installation import require_extra
from fl_fair.core.validation import Number, validate
from fl_fair.settings.run import Settings


class Refusal(InputError):
    """An error that depends on no row, but only on the settings, the columns and the ledger."""


@contextmanager
def refusing() -> Iterator[None]:
    """A block that reads no row, so that its errors may leave a client."""
    try:
        yield
    except InputError as error:
        raise Refusal(str(error)) from None


def check_range(name: str, value: object, *, least: float = 0, most: float = 1e6) -> None:
    """Refuse a number from the server that no real run needs."""
    with refusing():
        validate(f"Under privacy=dp, {name}", value, Annotated[Number, Field(ge=least, le=most)])


def refuse_uncovered(settings: Settings) -> None:
    """Under privacy=dp, refuse every setting whose use of the rows no noise would hide."""
    if (privacy := settings.privacy) is None:
        return
    training, regularizer = settings.training, settings.regularizer
    penalised = regularizer.target or (
        regularizer.name != "none" and regularizer.options.get("beta") != 0
    )
    instead = "Use postprocess=budget or strategy=budget instead"
    uncovered = {
        f"regularizer={regularizer.target or regularizer.name}: it couples the rows of a batch, "
        f"so clipping one row's gradient does not bound that row's effect. {instead}": penalised,
        f"reweighing={settings.reweighing}: its weights come from exact counts. {instead}": (
            settings.reweighing != "none"
        ),
        "training.class_weights=balanced: its weights come from exact counts. Give each class's "
        "weight instead": training.class_weights == "balanced",
        "training.report_loss=true: the loss is an exact sum over the rows": training.report_loss,
        "training.finetune_epochs: a fine-tuned model is trained without noise, and its counts "
        "and weights would tell of its rows": training.finetune_epochs,
        "evaluate_on=all: training and evaluation each spend the whole budget, so they need "
        "different rows": settings.evaluate_on == "all",
        f"privacy.seeded=true with runtime={settings.runtime.name}: the server knows the seed, so "
        "it is for simulations only": privacy.seeded and not settings.simulated,
    }
    if causes := [cause for cause, applies in uncovered.items() if applies]:
        raise Refusal(f"privacy=dp cannot cover {'. Nor '.join(causes)}.")
    check_range("privacy.clip", privacy.clip, least=1e-6)
    check_range("training.learning_rate", training.learning_rate, least=1e-12)
    check_range("training.weight_decay", training.weight_decay)
    check_range("training.epochs", training.epochs, least=1, most=10_000)
    if isinstance(training.class_weights, Mapping):
        for name, weight in training.class_weights.items():
            check_range(f"training.class_weights.{name}", weight, least=1e-6)
    with refusing():
        require_extra("privacy=dp", "privacy", "opacus")
