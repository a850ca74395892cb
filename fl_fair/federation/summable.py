"""Which runs secure sums can serve. The server and each site check it before the first round."""

from flwr.serverapp import strategy as flower

from fl_fair.methods._method import Method
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Settings

# These see the clients' models only through their mean by rows.
_BY_THE_MEAN = (
    *(flower.Strategy, flower.FedAvg, flower.FedAvgM),
    *(flower.FedAdagrad, flower.FedAdam, flower.FedYogi),
)


def refuse_unsummable(settings: Settings, choice: Method | flower.Strategy) -> None:
    """Refuse what needs something of a single site that the run's secure sums would hide."""
    if settings.secure == "none":
        return
    training, strategy = settings.training, settings.strategy
    needs = {
        f"strategy={strategy.target or strategy.name}": _needs_each_model(choice),
        "training.send_finetuned=true": training.finetune_epochs and training.send_finetuned,
    }
    if causes := [cause for cause, applies in needs.items() if applies]:
        raise Refusal(
            f"{causes[0]} needs each site's own model, or its own weight in the average, and "
            f"federation.secure={settings.secure} shows the coordinator only the mean by rows. "
            "That serves FedAvg, the regularisers, strategy=budget, server optimisers and "
            "postprocess=budget. If the sites agree to show their weights, add "
            "federation.secure=none."
        )


def _needs_each_model(choice: Method | flower.Strategy) -> bool:
    if isinstance(choice, Method):
        return choice.needs_each_model()
    # All of them, since a robust aggregator may lie beneath a server optimiser.
    aggregators = [kind for kind in type(choice).__mro__ if "aggregate_train" in vars(kind)]
    by_rows = getattr(choice, "weighted_by_key", None) == "num-examples"
    return not by_rows or any(kind not in _BY_THE_MEAN for kind in aggregators)
