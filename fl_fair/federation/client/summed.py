"""federation.secure=all at a site: what it shows, what it adds to sums, and its own report."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from fl_fair.analysis.audit import Audit, audit_within
from fl_fair.analysis.contingency import sides_of
from fl_fair.analysis.rates import LEVEL
from fl_fair.analysis.summed import NOTHING, LocalSum, Tally, binds_each_site, local_limit
from fl_fair.core.errors import FlFairError, InputError
from fl_fair.core.goal import goal_of
from fl_fair.core.notions import NotionName
from fl_fair.core.packing import Arrays
from fl_fair.core.seeds import generator
from fl_fair.core.storage import make_folder, to_json, write_atomically
from fl_fair.counts.cells import Cells
from fl_fair.counts.table import Counts, named_cells
from fl_fair.data.summed import figures_of, without_figures
from fl_fair.federation import messages
from fl_fair.federation.client.handlers import worker_for
from fl_fair.federation.client.node import DATA_PATH, REPORTS, own_ledger
from fl_fair.federation.messages import Instructions, Reply
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Settings

_log = logging.getLogger(__name__)


def split_reply(
    kind: str,
    reply: Reply,
    instructions: Instructions,
    settings: Settings,
    node_config: Mapping[str, Any],
) -> tuple[Reply, Arrays]:
    """A new reply of what is public, and the arrays that are to be summed."""
    if reply.report or reply.state:
        raise Refusal("Under federation.secure=all, it sends no report or state of a method.")
    public = Reply(name=reply.name, rows=reply.rows, groups=reply.groups, classes=reply.classes)
    if reply.weights is not None:
        return public, reply.weights
    if reply.introduction is not None:
        own = reply.introduction.description
        public.introduction = replace(reply.introduction, description=without_figures(own))
        return public, figures_of(own, instructions.columns, bins=settings.numbers == "bins")

    for part, cells in reply.counts.items():
        # With every row in the first column, a table shows only its sizes by group and label.
        public.counts[part] = np.zeros_like(cells)
        public.counts[part][..., 0] = cells.sum(axis=-1)
    if kind == messages.TRAINING_COUNTS:  # which is asked for those sizes alone
        return public, {}
    kept: Arrays = dict(reply.counts)
    if kind == messages.SCORE_COUNTS:
        return public, kept

    mean, rows = reply.validation_loss or (0.0, 0)
    kept["loss"] = np.array([mean * rows, rows])
    tables = {part: _table(reply, part, instructions) for part in reply.counts if part != "train"}
    for part, table in tables.items():
        rng = generator(settings.seed, "shuffling", reply.name, part)
        local = LocalSum.of_site(table, settings.notion, rng, sites=instructions.clients)
        kept[f"local {part}"] = np.array(local)
    if kind in (messages.AUDIT, messages.APPLY_RULE):
        kept |= _conclude(tables["test"], kind, instructions, settings, node_config)
    return public, kept


def _table(reply: Reply, part: str, instructions: Instructions) -> Counts:
    return named_cells(
        Cells(reply.counts[part][:, None]),
        groups=reply.groups,
        clients=[reply.name],
        classes=reply.classes,
        pos_label=worker_for(instructions).encoding.pos_label,
    )


def _conclude(
    table: Counts,
    kind: str,
    instructions: Instructions,
    settings: Settings,
    node_config: Mapping[str, Any],
) -> Arrays:
    """Audit the delivered model here, and give what the federation's outcome needs of that."""
    budget, limit = settings.budget, local_limit(settings.budget)
    # At one site, global and local are one figure, and the local limit is the one that applies.
    own = replace(budget, global_budget=limit, global_notion=budget.local_notion)
    notion, tally, budgeted = settings.notion, Tally(concern=False), NOTHING
    # A site that has no rows for one of two notions is still judged by the other.
    if not _has_rows(table, budget.local_notion):
        own = replace(own, global_budget=None, local_budget=None)
    elif limit is not None and not _has_rows(table, notion):
        notion = budget.local_notion
    if limit is not None and not binds_each_site(budget):
        rng = generator(settings.seed, "shuffling", str(table.clients[0]), "test")
        budgeted = LocalSum.of_site(table, budget.local_notion, rng, sites=instructions.clients)
    try:
        audit = audit_within(
            table,
            own,
            notion=notion,
            seed=settings.seed,
            goal=goal_of(None, None, None),
            # The sites share half of the false alarms, and the pooled table has the other half.
            level=LEVEL / 2 / max(instructions.clients, 1),
        )
    except InputError as error:  # It has no rows that the notion compares.
        _log.warning("This site has no report of its own. %s", error)
    else:
        check = audit.checks.get("local") if binds_each_site(budget) else None
        tally = Tally.of_site(bool(audit.concerns), check)
        is_delivered = kind == messages.APPLY_RULE or settings.postprocess is None
        if folder := _reports_folder(node_config):
            run = hashlib.sha256(instructions.run.encode()).hexdigest()[:8]
            folder /= f"{datetime.now(UTC):%Y-%m-%d}-{run}"
            _write(audit, settings, folder, is_delivered=is_delivered)
    return {"tally": np.array(tally, dtype=float), "budgeted": np.array(budgeted, dtype=float)}


def _has_rows(table: Counts, notion: NotionName) -> bool:
    return bool(sides_of(table, notion).local.cells.count.any())


def _reports_folder(node_config: Mapping[str, Any]) -> Path | None:
    """A simulated client has no folder of its own, and a dry run keeps nothing."""
    if REPORTS in node_config:
        return Path(str(node_config[REPORTS])) if node_config[REPORTS] else None
    ledgers = own_ledger(node_config) if DATA_PATH in node_config else None
    return ledgers and ledgers / "reports"


def _write(audit: Audit, settings: Settings, folder: Path, *, is_delivered: bool) -> None:
    from fl_fair.report.pages import draw_report
    from fl_fair.report.subject import subject_of_site

    path, stage = folder / "report", ", with the rule" if settings.postprocess else ""
    if not is_delivered:
        path, stage = folder / "before_the_rule", ", before the rule"
    try:
        make_folder(folder, private=True)
        write_atomically(path.with_suffix(".json"), to_json(audit.to_dict()))
        draw_report(subject_of_site(audit, settings.config, stage)).write(path.with_suffix(".html"))
    except Exception as error:  # The others' run does not fail for it, and is not told the cause.
        _log.error("Cannot write %s: %s", path, error, exc_info=not isinstance(error, FlFairError))
    else:
        _log.warning("This site's own report is %s.", path.with_suffix(".html"))
