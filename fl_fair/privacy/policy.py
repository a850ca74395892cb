"""A site's policy file: where the site connects, and what a run may ask of its rows."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, FiniteFloat, PositiveInt

from fl_fair.core.errors import InputError
from fl_fair.core.installation import CONF
from fl_fair.core.migrations import check_format
from fl_fair.core.names import suggest
from fl_fair.core.validation import convert, validate
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import Ledger
from fl_fair.privacy.secure_sum import FEWEST_SITES
from fl_fair.settings.run import SECURE, Secure, Settings

FORMAT_VERSION = 1
ANY = "any"
COUNTS, SCORE_BINS, WEIGHTS = "counts", "score_bins", "weights"
REPORTS, PERSONAL_WEIGHTS, HISTOGRAMS = "reports", "personal_weights", "histograms"
KINDS = (COUNTS, WEIGHTS, HISTOGRAMS, SCORE_BINS, REPORTS, PERSONAL_WEIGHTS)

# These say what the allowed columns are for. Any other option of `data` could rename a column,
# pick rows or name a file, so it is the site's to set.
_ROLES = (
    *("label", "sensitive", "bands", "positive", "use_sensitive", "features", "exclude"),
    *("categorical", "numeric", "schema", "numbers", "min_count"),
)
_SITES_OWN = {"partition.column": None, "training.threads": 1, "training.device": "cpu"}
_LIMITS = ("min_count", "max_rounds", "max_weights", "epsilon", "delta", "min_sites")

Columns = str | list[str | int]
COLUMN_KEYS = ("labels", "groups", "inputs")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The keys of the file, which docs/deployment.md explains."""

    name: str
    superlink: str
    certificate: Path | None = None
    tls: bool = True
    data: Path | None = None
    partition: tuple[int, int] | None = None
    labels: Columns
    groups: Columns
    inputs: Columns
    send: tuple[str, ...] = (COUNTS, WEIGHTS, HISTOGRAMS)
    min_count: PositiveInt = 5
    max_rounds: PositiveInt = 100
    max_weights: PositiveInt = 1_000_000
    epsilon: Annotated[FiniteFloat, Field(gt=0)] | None = None
    exact: bool = False
    delta: Annotated[float, Field(gt=0, le=1)] = 1e-4
    secure: Secure | None = None
    peers: tuple[str, ...] | None = None
    min_sites: Annotated[int, Field(ge=FEWEST_SITES)] | None = None
    targets: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    folder: Path
    ledger: Path | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        split_address(self.superlink, "superlink")
        if (self.data is None) == (self.partition is None):
            raise InputError("It needs data, the site's own file, and then no partition.")
        if self.tls == (self.certificate is None):
            raise InputError("It needs certificate, the coordinator's ca.crt, or else tls: false.")
        for key in ("labels", "groups"):
            # A file's header is found by these names, so a run's own could pick a person's row.
            if self.columns(key) is None:
                raise InputError(f"{key} must list its columns. Only inputs can be {ANY}.")
        for kind in self.send:
            validate("Each entry of send", kind, Literal[*KINDS])
        if self.epsilon is not None:
            if self.exact:
                raise InputError("It has both epsilon and exact: true. Delete one of them.")
        elif not self.exact:
            raise InputError(
                "It must say how the rows are protected. Add a line such as `epsilon: 3`, the most "
                "privacy that all runs together may spend. Or add `exact: true` to answer without "
                "noise, from which a coordinator can learn about single people."
            )
        if self.secure == "all" and self.epsilon is not None:
            raise InputError("epsilon needs privacy=dp, which secure: all lacks. Write weights.")
        if self.secure == "none" and (self.peers, self.min_sites) != (None, None):
            raise InputError("peers and min_sites are for secure sums, and it has secure: none.")
        for key in self.fixed:
            section, _, option = key.partition(".")
            # The options of the other sections depend on the run's choice.
            closed = section in ("split", "training") or (
                section == "data" and option not in _ROLES and not self.fixed.get("data._target_")
            )
            if section not in self._defaults or (closed and option not in self._defaults[section]):
                raise InputError(f"fixed names {key}, which is no setting of a run.")
            if not option and isinstance(self._defaults[section], Mapping):
                raise InputError(f"fixed names the group {key}. Name one key, as in model.name.")

    @classmethod
    def read(cls, path: Path) -> "Policy":
        """A path in the file starts from the file's own folder."""
        try:
            content = path.read_bytes()
            values = yaml.load(content, _Loader)
            if not isinstance(values, dict):
                raise InputError("It must hold lines such as `name: north`.")
            check_format("It", {"format_version": 1} | values, newest=FORMAT_VERSION)
            known = [each.name for each in fields(cls)]
            for key, value in values.items():
                if key not in known:
                    raise InputError(
                        f"It has no key {key!r}.{suggest(key, known)} Allowed: {', '.join(known)}."
                    )
                if value is None:  # or a forgotten number would switch a limit off
                    raise InputError(f"It gives {key} no value. Give one, or delete the line.")
                if key in _LIMITS and isinstance(value, bool):  # which would pass for 1 or 0
                    raise InputError(f"{key} must be a number, and not a word such as yes.")
            if isinstance(values.get("peers"), str):
                values["peers"] = [values["peers"]]
            policy = convert(cls, {"folder": f"{path.stem}.state"} | values, key="")
        except OSError as error:
            raise InputError(f"Cannot read the policy {path}: {error.strerror}.") from None
        except (yaml.YAMLError, InputError) as error:
            raise InputError(f"The policy {path} is not valid. {error}") from None
        paths: dict[str, Any] = {
            key: path.absolute().parent / value.expanduser()
            for key, value in vars(policy).items()
            if isinstance(value, Path)
        }
        if policy.peers is not None:
            paths["peers"] = tuple(
                entry if is_key(entry) else str(path.absolute().parent / Path(entry).expanduser())
                for entry in policy.peers
            )
        return replace(policy, **paths)

    @property
    def least_secure(self) -> Secure:
        """To name peers, or how many there must be, is to demand secure sums."""
        return self.secure or (
            "none" if (self.peers, self.min_sites) == (None, None) else "weights"
        )

    def columns(self, key: str) -> list[str] | None:
        """The `labels`, `groups` or `inputs`, or `None` if any input will do."""
        given = getattr(self, key)
        if isinstance(given, str):
            return None if given == ANY else [given]
        return list(map(str, given))

    def check_settings(self, settings: Settings) -> None:
        """Refuse what the config alone shows to be forbidden. This imports and opens nothing."""
        config = settings.config
        for target in targets_in(config):
            if target not in self.targets:
                raise Refusal(f"Its policy does not list the _target_ {target} under targets.")
        defaults = self._defaults["data"]
        required = {
            f"data.{key}": defaults.get(key)
            for key in ("name", *settings.data.options, "_target_")
            if key not in _ROLES
        }
        if self.exact:  # A narrow band is a group of one person.
            required["data.bands"] = None
        for key, value in (required | _SITES_OWN | self.fixed).items():
            section, _, option = key.partition(".")
            found = config[section].get(option) if option else config[section]
            if _canonical(found) != _canonical(value):
                raise Refusal(
                    f"Its policy fixes {key}={json.dumps(value)}, and the run has "
                    f"{json.dumps(found)}."
                )
        if settings.rounds > self.max_rounds:
            raise Refusal(
                f"The run has up to rounds={settings.rounds}, and its policy's max_rounds is "
                f"{self.max_rounds}."
            )
        if self.epsilon is not None and settings.privacy is None:
            raise Refusal("Its policy requires privacy=dp.")
        if SECURE.index(settings.secure) < SECURE.index(self.least_secure):
            least = self.least_secure
            raise Refusal(f"Its policy requires federation.secure={least}, with two sites or more.")
        self.check_kind(COUNTS, "every run")
        self.check_kind(WEIGHTS, "every run")
        if settings.postprocess is not None:
            self.check_kind(SCORE_BINS, "postprocess=budget")
        if settings.data.options.get("numbers") == "bins":  # Under auto, the site just keeps them.
            self.check_kind(HISTOGRAMS, "data.numbers=bins")
        if settings.training.report_loss:
            self.check_kind(REPORTS, "training.report_loss=true")
        if settings.training.finetune_epochs and settings.training.send_finetuned:
            self.check_kind(PERSONAL_WEIGHTS, "training.send_finetuned=true")
        self.check_model(settings, inputs=1, classes=2)

    def check_kind(self, kind: str, asker: str) -> None:
        if kind not in self.send:
            raise Refusal(f"Its policy does not send {kind}, which {asker} needs.")

    def check_model(self, settings: Settings, *, inputs: int, classes: int) -> None:
        """Size a built-in model before it is built. Any other is at least as large as its input."""
        options = {} if settings.model.target else settings.model.options
        last = options.get("outputs", 1 if classes == 2 else classes)
        hidden = options.get("hidden", [])
        widths = [options.get("inputs", inputs), *(hidden if type(hidden) is list else [0]), last]
        if not all(type(width) is int and width > 0 for width in widths):
            raise Refusal(f"model.hidden must be a list of widths, as in [32,32]; got {hidden!r}.")
        self.check_weights(sum((before + 1) * after for before, after in pairwise(widths)))

    def check_weights(self, count: int) -> None:
        if not count <= self.max_weights:
            raise Refusal(
                f"The model has at least {count:,} weights, and its policy's max_weights is "
                f"{self.max_weights:,}."
            )

    def check_budget(self, ledger: Ledger) -> None:
        """Refuse a run whose whole budget does not fit beside what the other runs have spent."""
        if self.epsilon is None:
            return
        for name, spent in ledger.total(others=True)._asdict().items():
            wanted, limit = getattr(ledger.privacy, name), getattr(self, name)
            if spent + wanted > limit * (1 + 1e-9):
                raise Refusal(
                    f"Other runs have spent {spent:.4g} of the total {name} of {limit:g} that its "
                    f"policy allows, so privacy.{name}={wanted:g} could pass it."
                )

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """The shipped config, with the policy's data set, and the other groups without options."""
        config = yaml.safe_load((CONF / "config.yaml").read_bytes())
        config |= {group: {} for entry in config.pop("defaults")[1:] for group in entry}
        name = self.fixed.get("data.name", "table")
        data = CONF / "data" / f"{name}.yaml"
        config["data"] = yaml.safe_load(data.read_bytes()) if data.is_file() else {"name": name}
        return config


class _Loader(yaml.SafeLoader):
    """Reads numbers as people do. YAML 1.1 takes 010 for 8, 1:30 for 90, and 1e-5 for text."""

    def construct_yaml_int(self, node: Any) -> Any:
        """Any other stays text, so 010 can be a limit of ten, or the name of a column."""
        return int(node.value) if re.fullmatch(r"[-+]?(0|[1-9][0-9_]*)", node.value) else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"It gives {twice[0]} twice.")
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), "0123456789"
)


def _canonical(setting: object) -> str:
    """Text by which 1 and 1.0 are the same setting. In Python, true would equal both."""
    plain = json.loads(json.dumps(setting), parse_float=_whole_if_possible)
    return json.dumps(plain, sort_keys=True)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def targets_in(value: object) -> Iterator[str]:
    """Every `_target_` in a config, however deep."""
    if isinstance(value, Mapping):
        if value.get("_target_") is not None:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets_in(item)


def is_key(entry: str) -> bool:
    """Whether an entry of `peers` is a public key itself, and not the path of a file of them."""
    return entry.startswith("ecdsa-sha2-")


def split_address(address: str, setting: str) -> tuple[str, int]:
    """The host and the port."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"{setting} must be HOST:PORT, as in example.org:8000; got {address!r}.")
    return host.strip("[]"), int(port)
