"""A run at one site, without a network, which shows the site's staff what would be sent."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from flwr.app import Context, Message

from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.experiments.overrides import quoted
from fl_fair.experiments.run import quiet_flower
from fl_fair.experiments.server_app import Assignment, serve
from fl_fair.federation.client.node import LEDGER, PARTITION_ID
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.runtimes.inprocess import InProcessGrid
from fl_fair.federation.sites.credentials import trust_of
from fl_fair.federation.sites.guard import Guard, node_config
from fl_fair.federation.sites.sent_log import SentLog
from fl_fair.privacy.policy import Policy
from fl_fair.settings.run import Settings


def dry_run(
    policy: Policy, overrides: Sequence[str], on_entry: Callable[[dict[str, Any]], object]
) -> Settings:
    """One round of the plainest run that the policy allows, unless `overrides` say otherwise."""
    given = {override.partition("=")[0].lstrip("+~") for override in overrides}
    usual = [each for each in _usual(policy) if each.partition("=")[0].lstrip("+") not in given]
    settings = load_settings([*usual, *overrides, "runtime=sites", "tracker=none"])
    ledger = Path(node_config(policy)[LEDGER])
    if policy.epsilon is not None:
        SentLog(policy.folder).check_ledger(ledger)
    if policy.peers is not None:
        trust_of(policy)  # to check their files
    with TemporaryDirectory(prefix="fl-fair-") as name, quiet_flower(), server_identity(1):
        folder = Path(name)
        alone = replace(policy, peers=None, min_sites=None, secure=policy.least_secure)
        trial = replace(alone, folder=folder, ledger=folder / "ledger")
        with suppress(FileNotFoundError):  # A copy, so that the limit holds and nothing is spent.
            shutil.copytree(ledger, folder / "ledger")
        guards = [Guard(trial, client_app.app, on_entry, reports=False)]
        if settings.secure != "none":  # A sum needs a peer, so a copy of the site stands in.
            own = folder / "peer"
            peer = replace(trial, name=f"{policy.name} (copy)", folder=own, ledger=own, min_count=1)
            if policy.partition is not None:
                position, clients = policy.partition
                peer = replace(peer, partition=((position + 1) % clients, clients))
            guards.append(Guard(peer, client_app.app, id, reports=False))

        def app(message: Message, context: Context) -> Message:
            return guards[int(context.node_config[PARTITION_ID])](message, context)

        grid = InProcessGrid(cast(Any, app), len(guards))
        assignment = Assignment(
            settings=replace(settings, federation=replace(settings.federation, min_clients=1)),
            path=folder / "run",
            token=uuid.uuid4().hex,
            nodes=len(guards),
            report=False,
            on_round=id,
        )
        serve(grid, assignment)
    return settings


def _usual(policy: Policy) -> Iterator[str]:
    fixed = {"data.name": "table", "rounds": 1, "data.min_count": policy.min_count} | policy.fixed
    if fixed["data.name"] == "table":
        labels, groups, inputs = map(policy.columns, ("labels", "groups", "inputs"))
        roles = {"data.label": labels and labels[0], "data.sensitive": groups and groups[0]}
        used = inputs is not None and roles["data.sensitive"] in inputs
        fixed = roles | {"data.features": inputs, "data.use_sensitive": used} | fixed
    if policy.least_secure != "none":
        fixed = {"federation.secure": policy.least_secure} | fixed
    if policy.epsilon is not None:
        most = {"privacy.epsilon": min(policy.epsilon, 1), "privacy.delta": min(policy.delta, 1e-5)}
        fixed = {"privacy.name": "dp"} | most | fixed
    for key, value in fixed.items():
        is_choice = key.endswith(".name")
        yield f"{key.removesuffix('.name')}={value}" if is_choice else f"++{key}={_spelled(value)}"


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spelled, value)) + "]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
