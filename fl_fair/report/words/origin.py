"""Where the figures come from: the files that were audited, or how a run went."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fl_fair.core.names import display, listed, named
from fl_fair.data.encoding import Encoding
from fl_fair.report.formats import bits, counted, coverage, percent
from fl_fair.report.words.tables import round_records
from fl_fair.runs import layout
from fl_fair.runs.reading import RunFiles, read_file
from fl_fair.runs.summary import AboutMethod, Spent, Summary, summary_of

_MOST_SENTENCES = 5
_ENDINGS = {
    "failed": "This run failed",
    "interrupted": "This run was interrupted",
    "running": "This run has not finished: it is still going, or was killed,",
}


def source(given: Mapping[str, Any]) -> str:
    """When which files and columns were audited."""
    files = listed([Path(path).name for path in given["files"]], quoted=False, most=3)
    what = "the counts"
    if given.get("prediction"):
        what = f"the predictions in “{given['prediction']}”"
    elif given.get("score") and "threshold" not in given:
        what = f"the values in “{given['score']}”"
    elif given.get("score"):
        what = f"the scores in “{given['score']}” at a threshold of {given.get('threshold'):g}"
    if given.get("against"):
        what += f", and a candidate's in “{given['against']}”"
    if given.get("label"):
        what += f", against the true outcomes in “{given['label']}”"
    what += ", by " + " and ".join(f"“{column}”" for column in given["sensitive"])
    if given.get("client"):
        what += f", with each “{given['client']}” as a site"
    now = datetime.now(UTC)
    return f"Audited on {now.day} {now:%B %Y at %H:%M} UTC, from {files}: {what}."


def run_alerts(run: RunFiles) -> Iterator[str]:
    """What changes the meaning of all of a run's figures."""
    done, summary = len(run.counts), summary_of(run)
    if run.status != "completed":
        planned = _of_planned(run)
        when = f"after round {done}{planned}" if done else "before its first round ended"
        basis = f" The figures are those of round {done}." if done else ""
        cause = f" The cause: {summary.error}" if summary.error else ""
        yield f"{_ENDINGS.get(run.status, 'This run ended')} {when}.{basis}{cause}"
    if not done:
        return
    if summary.method and summary.method.shortfall:
        yield ("Before the rule: " if summary.postprocessed else "") + summary.method.shortfall
    if _uses_group(run):
        yield (
            "The group is an input of the model, so people who differ only in it can get different "
            "decisions. To leave it out, set data.use_sensitive=false."
        )
    yield from _choice_of_round(run, summary)
    if apart := run.summary.get("test_clients"):
        yield _test_clients(apart)
    shown = "The kept round" if summary.kept_round else "The last round"
    stages = {shown: summary, "The test of the rule": summary.postprocessed}
    for stage, result in stages.items():
        if result and result.clients_missing:
            yield (
                f"{stage} is partial: it covers {coverage(result.coverage)} of the rows, "
                f"without {named('client', map(display, result.clients_missing))}."
            )
    if run.config.get("evaluate_on") == "all":
        yield (
            "Every figure is in-sample: with evaluate_on=all, the model is judged on the rows that "
            "it was trained on, so its accuracy is optimistic."
        )
    if run.config.get("evaluate_on") == "validation":
        yield (
            "The figures are those of the validation rows, which are for picking settings. "
            "Report those of a run with evaluate_on=test."
        )
    if epochs := run.config.get("training", {}).get("finetune_epochs"):
        yield (
            "The figures are those of personalised models, not of the shared one: each client "
            f"fine-tuned it on its own training rows for {counted(epochs, 'epoch')}."
        )
    if summary.method and summary.method.personal:
        yield (
            "The figures are those of personal models, not of the shared one: the method "
            f"{summary.method.name} gives each client its own."
        )


def _test_clients(figures: Mapping[str, Any]) -> str:
    names = named("client", figures["counts"]["clients"])
    return (
        f"The figures leave out {names}, which never trained. There the delivered model has an "
        f"accuracy of {percent(figures['accuracy'])}, a global disparity of "
        f"{bits(figures['global_disparity'])} bits and a local one of "
        f"{bits(figures['local_disparity'])}, and the outcome is “{figures['outcome']}”."
    )


def _uses_group(run: RunFiles) -> bool:
    """Whether a user's own table gives the model its sensitive columns."""
    path = run.path / layout.ENCODING
    if run.config.get("data", {}).get("name") != "table" or not path.exists():
        return False
    return bool(Encoding.from_dict(read_file(path, json.loads)).uses_group)


def _choice_of_round(run: RunFiles, summary: Summary) -> Iterator[str]:
    done, settings = len(run.counts), run.config.get("training", {})
    criterion = "on the validation rows"
    if settings.get("select_by") != "auto":
        criterion += f" (training.select_by={settings.get('select_by')})"
    if summary.stopped_early and settings.get("patience") != "auto":
        last = (
            "" if summary.kept_round else " The figures are those of that round, not of the best."
        )
        yield (
            f"Training stopped early, after round {done}{_of_planned(run)}, since it had stopped "
            f"improving {criterion}.{last}"
        )
    if summary.kept_round:
        if settings.get("keep") != "best" and summary.method:
            criterion = "by the method's own measure"
        yield (
            f"The figures are those of round {summary.kept_round} of {done}, which was kept as "
            f"the best {criterion}."
        )


def _of_planned(run: RunFiles) -> str:
    planned = run.config.get("rounds", "auto")
    return "" if planned == "auto" else f" of {planned}"


def sent(method: AboutMethod | None) -> list[str]:
    if method is None or not method.sent:
        return []
    return [f"For the method {method.name}, clients also sent: {'; '.join(method.sent)}."]


def dropped(rows: int) -> list[str]:
    return [f"Rows dropped for missing values: {rows:,}."] if rows else []


def privacy_spent(spent: Spent, *, by_person: bool) -> str:
    unit = "person, of whose rows it used one," if by_person else "row"
    budget = f"ε = {spent.epsilon:.3g} at δ = {spent.delta:.3g}"
    if spent.seeded:
        return f"This run is not private, since its noise came from a seed. It simulates {budget}."
    return (
        f"No client spent more than {budget}, for any one {unit} and over all that it sent. "
        "Another run on the same rows spends again."
    )


def partial_rounds(run: RunFiles) -> list[str]:
    """A sentence for each of the first few partial rounds, and one for the rest."""
    partial = [row for row in round_records(run) if row["partial"]]
    sentences = [_partial_round(row) for row in partial[:_MOST_SENTENCES]]
    if rest := len(partial) - len(sentences):
        sentences.append(f"The table gives the coverage of the other {rest:,}.")
    return sentences


def _partial_round(row: dict[str, Any]) -> str:
    sentence = f"Round {row['round']} is partial: it covers {coverage(row['coverage'])} of the rows"
    if row["clients_missing"]:
        sentence += f", without {named('client', row['clients_missing'])}"
    if row["clients_missing_in_training"]:
        sentence += f"; {named('client', row['clients_missing_in_training'])} missed its training"
    return f"{sentence}."
