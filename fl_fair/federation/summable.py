"""Which runs secure sums can serve. The server and each site check it before the first round."""

from collections.abc import Mapping

from flwr.serverapp import strategy as flower

from fl_fair.analysis.summed import local_limit
from fl_fair.methods.budget import BudgetTraining
from fl_fair.methods.fairgrad import FairGrad
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Settings
from fl_fair.training.method import Method, overrides

# These see the clients' models only through their mean by rows.
_BY_THE_MEAN = (
    *(flower.Strategy, flower.FedAvg, flower.FedAvgM),
    *(flower.FedAdagrad, flower.FedAdam, flower.FedYogi),
)
# These methods observe the counts, and do as well with the pooled table.
_BY_THE_POOL = (BudgetTraining, FairGrad)
_BY_SITE = ("observe", "observe_validation", "report", "select")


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
    if settings.secure == "all":
        _refuse_tables(settings, choice)


def _refuse_tables(settings: Settings, choice: Method | flower.Strategy) -> None:
    training, strategy, local = settings.training, settings.strategy, settings.budget.local_budget
    is_limited = isinstance(local, Mapping) or local_limit(settings.budget) is not None
    steers = isinstance(choice, BudgetTraining) or training.select_by == "budget"
    if is_limited and (steers or settings.postprocess):
        raise Refusal(
            "To meet bound.local_budget needs each site's own table, which federation.secure=all "
            "hides. Add bound.local_budget=null to meet the global budget alone, or use "
            "federation.secure=weights."
        )
    hooked = isinstance(choice, Method) and overrides(choice, *_BY_SITE)
    needs = {
        f"strategy={strategy.target or strategy.name}": hooked and type(choice) not in _BY_THE_POOL,
        "A bound.local_budget for each site by name": isinstance(local, Mapping),
        f"bound.family={settings.family}": settings.family != "any",
        "training.report_loss=true": training.report_loss,
        "federation.fraction below 1": settings.federation.fraction < 1,
        "privacy=dp": settings.privacy is not None,
        "data.person": settings.data.options.get("person"),
        "data.control": settings.data.options.get("control"),
    }
    if causes := [cause for cause, applies in needs.items() if applies]:
        raise Refusal(
            f"{causes[0]} needs something of single sites, which federation.secure=all hides. "
            "Leave it out, or if the sites agree to show their tables, use "
            "federation.secure=weights."
        )


def _needs_each_model(choice: Method | flower.Strategy) -> bool:
    if isinstance(choice, Method):
        return choice.needs_each_model()
    # All of them, since a robust aggregator may lie beneath a server optimiser.
    aggregators = [kind for kind in type(choice).__mro__ if "aggregate_train" in vars(kind)]
    by_rows = getattr(choice, "weighted_by_key", None) == "num-examples"
    return not by_rows or any(kind not in _BY_THE_MEAN for kind in aggregators)
