"""What a node holds during a run: its rows, and the settings and model to work on them."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from fl_fair.core.errors import InputError, without_warnings
from fl_fair.data.clients import Allowed, data_source, load_clients, load_site
from fl_fair.data.columns import FileColumns
from fl_fair.data.rows import ClientRows
from fl_fair.privacy.coverage import refuse_uncovered
from fl_fair.privacy.ledger import split_secret
from fl_fair.settings.run import Settings
from fl_fair.tables.source import CellError

# The keys of a SuperNode's --node-config. Flower's simulation engine sets the last two.
DATA_PATH, NAME, LEDGER = "data-path", "name", "ledger"
PARTITION_ID, NUM_PARTITIONS = "partition-id", "num-partitions"
REPORTS = "reports"  # the folder for a site's own reports
ALLOWED = "allowed"  # from a site's policy: its labels, groups and inputs
HISTOGRAMS = "histograms"  # false keeps those of the numeric columns at the node


class Session:
    """One run in one process. Simulated nodes share it, so that the data is loaded once."""

    def __init__(self, settings: Settings) -> None:
        refuse_uncovered(settings)
        self.settings = settings
        self._sites: dict[tuple[str, str | None], ClientRows] = {}
        self._secrets: dict[Path, str] = {}

    def rows(self, node_config: Mapping[str, Any]) -> ClientRows:
        """A node with a file of its own reads that file, whatever the server says about paths."""
        if DATA_PATH in node_config:
            name = node_config.get(NAME)
            path, allowed = str(node_config[DATA_PATH]), node_config.get(ALLOWED)
            return self._site(
                path, None if name is None else str(name), allowed, self.split_secret(node_config)
            )
        if PARTITION_ID not in node_config:
            raise InputError(
                f"The node's --node-config needs {DATA_PATH}, the site's own file, "
                f"or {PARTITION_ID} to take part in a simulation."
            )
        clients, position = self.simulated, int(node_config[PARTITION_ID])
        nodes = node_config.get(NUM_PARTITIONS, len(clients))
        if nodes != len(clients) or not 0 <= position < len(clients):
            raise InputError(
                f"The partition has {len(clients)} clients, but the simulation has {nodes} nodes. "
                "Make partition.clients and the number of nodes the same."
            )
        return clients[position]

    def split_secret(self, node_config: Mapping[str, Any]) -> str:
        """What keys a private site's split. A simulation has none, as its user holds all rows."""
        folder = own_ledger(node_config)
        if self.settings.privacy is None or DATA_PATH not in node_config or folder is None:
            return ""
        if folder not in self._secrets:
            self._secrets[folder] = split_secret(folder)
        return self._secrets[folder]

    def node_configs(self) -> list[dict[str, str | int]]:
        """What makes real nodes the simulated clients: each its own file, if the data has such."""
        clients = self.simulated
        if files := self._site_files():
            return [{DATA_PATH: str(files[c.name].absolute()), NAME: c.name} for c in clients]
        return [
            {PARTITION_ID: number, NUM_PARTITIONS: len(clients)} for number in range(len(clients))
        ]

    @cached_property
    def simulated(self) -> Sequence[ClientRows]:
        """The clients that take part. In a private run, nobody may learn that one has no rows."""
        return [client for client in self._dealt if len(client.train) or self.settings.privacy]

    @property
    def test_clients(self) -> Sequence[ClientRows]:
        """Those that never train, if their rows are to be evaluated on."""
        if self.settings.privacy or self.settings.evaluate_on == "validation":
            return []
        return [client for client in self._dealt if len(client.test) and not len(client.train)]

    @cached_property
    def _dealt(self) -> Sequence[ClientRows]:
        settings = self.settings
        return load_clients(
            settings.data,
            settings.partition,
            settings.split,
            seed=settings.seed,
            evaluate_on=settings.evaluate_on,
            private=settings.privacy is not None,
        )

    def _site_files(self) -> dict[str, Path]:
        if len({client.train.dataset for client in self._dealt}) == 1:
            return {}
        source = data_source(self.settings.data)
        with without_warnings():  # given once already
            tables = source.read(source.roles(), seed=self.settings.seed)
        if not all(isinstance(table, FileColumns) for table in tables.values()):
            return {}
        return {name: Path(table.origin) for name, table in tables.items()}

    def _site(
        self, path: str, name: str | None, allowed: Allowed | None, secret: str
    ) -> ClientRows:
        if (path, name) not in self._sites:
            settings = self.settings
            _check_header_can_be_told(settings.data.options)
            try:
                self._sites[path, name] = load_site(
                    settings.data,
                    Path(path),
                    settings.split,
                    name=name,
                    seed=settings.seed,
                    evaluate_on=settings.evaluate_on,
                    partition=settings.partition,
                    allowed=allowed,
                    private=settings.privacy is not None,
                    secret=secret,
                )
            except CellError as error:
                # The server knows this node only by a random id so far.
                site = name or Path(path).name
                raise CellError(str(error), f"{site}: {error.without_values}") from None
        return self._sites[path, name]


def own_ledger(node_config: Mapping[str, Any]) -> Path | None:
    """The folder of a site's ledgers. A simulated client has none of its own."""
    if LEDGER in node_config:
        return Path(str(node_config[LEDGER])).expanduser()
    return usual_ledger(Path(str(node_config[DATA_PATH]))) if DATA_PATH in node_config else None


def usual_ledger(data: Path) -> Path:
    """The folder of this file's ledgers, unless the site names another."""
    file = data.expanduser().resolve()
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    digest = hashlib.sha256(os.fsencode(file)).hexdigest()[:8]
    return state / "fl-fair" / "ledgers" / f"{file.name}-{digest}"


def _check_header_can_be_told(options: Mapping[str, Any]) -> None:
    """A row that holds the required names is taken for the header, and column names are sent."""
    sensitive = options.get("sensitive")
    required = [options.get("label"), *(sensitive if isinstance(sensitive, list) else [sensitive])]
    if not options.get("header") and all(str(name).isdecimal() for name in required):
        raise InputError(
            "data.label and data.sensitive are numbers, so a person's row could pass for the "
            "header and leave the site. Give the columns names: in the files' header, or in "
            "data.header if the files have none."
        )


# By a run's token: the objects that its caller handed over, for the clients in this process.
GIVEN: dict[str, Mapping[str, Any]] = {}


@lru_cache(maxsize=1)
def open_session(run: str, config: str) -> Session:
    """Keyed by the run's token too, since a file may change between two runs of one config."""
    return Session(Settings.from_config(json.loads(config)).with_given(GIVEN.get(run, {})))
