"""How a client divides its own rows."""

from dataclasses import dataclass

from fl_fair.errors import InputError
from fl_fair.settings.checks import check_number


@dataclass(frozen=True, kw_only=True)
class Split:
    """The shares of a client's rows that are held out. The rest are its training rows."""

    validation: float
    test: float

    def __post_init__(self) -> None:
        check_number("split.validation", self.validation, most=1)
        check_number("split.test", self.test, most=1, above=True)
        if self.validation + self.test >= 1:
            raise InputError(
                "split.validation + split.test must be below 1, to leave rows to train on; "
                f"got {self.validation} + {self.test}."
            )
