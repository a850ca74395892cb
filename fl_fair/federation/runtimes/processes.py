"""A real federation on this machine: `fl-fair coordinator`, and `fl-fair site` for each client.

Each policy has the other sites as its peers, a `min_sites` of 2, no total ε and no limit on small
groups. Where each client is a file, a site is given only its own. The keys last for the run alone.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import yaml

from fl_fair.core.errors import InputError, RunError, warn
from fl_fair.data.clients import data_source
from fl_fair.federation.client.node import DATA_PATH, NAME, NUM_PARTITIONS, PARTITION_ID
from fl_fair.federation.flower_internals import SuperLink
from fl_fair.federation.isolation import LOOPBACK, environment
from fl_fair.federation.runtimes import Launch
from fl_fair.federation.runtimes.sites import connect, serve, wait_for
from fl_fair.federation.sites.credentials import Coordinator, admit, public_key
from fl_fair.federation.sites.guard import SITE_REPORTS
from fl_fair.federation.sites.services import Service, Services, free_ports
from fl_fair.privacy.policy import ANY, KINDS, targets_in
from fl_fair.privacy.secure_sum import FEWEST_SITES
from fl_fair.runs import layout
from fl_fair.runs.reading import read_summary

_LAST_PORT = 65535
# A site and its SuperNode take about this much memory together.
_BYTES_A_NODE = 500 * 2**20
# A start fails when this many seconds, for each process, pass without all being ready.
_PATIENCE = 60


@dataclass(frozen=True, kw_only=True)
class Processes:
    tls: bool
    port: int | None

    def __post_init__(self) -> None:
        if self.port is not None and not 1 <= self.port <= _LAST_PORT:
            raise InputError(
                f"runtime.port must be from 1 to {_LAST_PORT}, or null; got {self.port}."
            )
        if os.name == "nt":
            raise InputError("runtime=processes needs Linux or macOS. On Windows, use WSL.")

    def run(self, launch: Launch) -> None:
        _check_memory(launch.nodes)
        (port,) = free_ports(1, first=self.port)
        with Services() as services:
            troubled = False
            try:
                folder = services.scratch / "coordinator"
                coordinator = Coordinator.create(folder, f"{LOOPBACK}:{port}", tls=self.tls)
                with closing(connect(coordinator)) as superlink:
                    _federate(services, coordinator, superlink, launch)
                troubled = bool(read_summary(launch.path).get("partial_rounds"))
            except RunError:
                troubled = True
                raise
            finally:
                if troubled:
                    with suppress(OSError):
                        warn(f"The logs of Flower's processes are in {services.keep_logs()}.")


def _federate(
    services: Services, coordinator: Coordinator, superlink: SuperLink, launch: Launch
) -> None:
    def start(name: str, *arguments: object) -> Service:
        # Whatever a killed site leaves is then removed with the rest.
        with environment({"TMPDIR": str(services.scratch)}):
            return services.python(name, "-m", "fl_fair", *arguments)

    link = start("The SuperLink", "coordinator", coordinator.folder)
    configs, sites = launch.node_configs(), []
    folders = [services.scratch / f"site-{number}" for number in range(len(configs))]
    for folder in folders:
        (key := folder.with_suffix(".pub")).write_text(public_key(folder))
        admit(coordinator.folder, key)
    for config, folder in zip(configs, folders, strict=True):
        policy = _policy(launch, coordinator, config, folder)
        if launch.settings.secure != "none" and len(folders) >= FEWEST_SITES:
            peers = [str(each.with_suffix(".pub")) for each in folders]
            policy |= {"secure": launch.settings.secure, "peers": peers, "min_sites": FEWEST_SITES}
        (path := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(policy))
        sites.append(start(f"The node of {policy['name']}", "site", path))

    def check_all() -> None:
        for service in (link, *sites):
            service.check_running()

    patience = _PATIENCE * (1 + len(sites))
    if not wait_for(superlink, nodes=len(sites), seconds=patience, watch=check_all):
        raise RunError(f"The SuperLink and the nodes did not start within {patience} seconds.")
    watch = partial(_drop_stopped, sites, superlink)
    serve(superlink, launch, nodes=launch.nodes, resume=launch.settings.resume, watch=watch)
    for folder in folders:  # They go with the run's end, and their user is the coordinator too.
        for own in folder.glob(f"{SITE_REPORTS}/*"):
            shutil.copytree(own, launch.path / layout.SITES / folder.name, dirs_exist_ok=True)


def _policy(
    launch: Launch, coordinator: Coordinator, config: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """A policy that allows this run, since the user is both the coordinator and the sites."""
    run = launch.settings.config
    if DATA_PATH in config:
        rows = {"name": config[NAME], "data": config[DATA_PATH]}
    else:
        position = config[PARTITION_ID]
        rows = {
            "name": f"partition {position}",
            "partition": [position, config[NUM_PARTITIONS]],
            "ledger": str(launch.path.absolute() / layout.LEDGERS / str(position)),
        }
    sections = ("data", "partition", "training")
    conventions = data_source(launch.settings.data).roles().conventions
    return {
        **rows,
        "superlink": coordinator.address,
        **({"certificate": str(coordinator.authority)} if coordinator.tls else {"tls": False}),
        "labels": [conventions.label],
        "groups": list(conventions.sensitive),
        "inputs": ANY,
        **dict.fromkeys(("max_rounds", "max_weights"), sys.maxsize),
        "send": list(KINDS),
        "exact": True,
        "min_count": 1,
        "targets": list(targets_in(run)),
        "fixed": {f"{name}.{key}": value for name in sections for key, value in run[name].items()},
        "folder": str(folder),
    }


def _drop_stopped(sites: list[Service], superlink: SuperLink) -> None:
    for site in [site for site in sites if site.exit_status is not None]:
        sites.remove(site)
        # Left to itself, the SuperLink takes a minute to miss the node's heartbeat.
        for node in re.findall(r"SuperNode ID: (\d+)", site.output()):
            with suppress(RunError):  # a node that left in good order has done this itself
                superlink.unregister(int(node))
        warn(f"{site.name} stopped with exit status {site.exit_status}.")


def _check_memory(nodes: int) -> None:
    needed, total = nodes * _BYTES_A_NODE, psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"runtime=processes would need about {needed / 2**30:.0f} GB for {nodes} nodes, and "
            f"this machine has {total / 2**30:.0f} GB. Use runtime=inprocess or runtime=ray."
        )


build = Processes
