"""How a client trains."""

from dataclasses import dataclass

from fl_fair.settings.checks import check_flag, check_number, check_whole


@dataclass(frozen=True, kw_only=True)
class Training:
    epochs: int
    batch_size: int
    learning_rate: float
    device: str
    threads: int
    finetune_epochs: int
    report_loss: bool

    def __post_init__(self) -> None:
        check_whole("training.epochs", self.epochs, least=1)
        check_whole("training.batch_size", self.batch_size, least=1)
        check_number("training.learning_rate", self.learning_rate, above=True)
        check_whole("training.threads", self.threads, least=1)
        check_whole("training.finetune_epochs", self.finetune_epochs, least=0)
        check_flag("training.report_loss", self.report_loss)
