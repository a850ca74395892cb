"""`fl-fair site`: join a federation, under the site's own policy."""

import argparse
import os
import ssl
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from fl_fair.core.errors import InputError
from fl_fair.core.text import printable

_TABLES = "Each array of counts is by group, label, and prediction or range of scores."
_MASKS = (
    "What is listed under `kept` leaves only as masked `words`. The `seeds` open only the sum.\n"
    "A copy of this site stood in for its peers, so the keys, `peers` and `min_sites` above are "
    "not its own."
)
_SIZES = (
    "Each array of counts gives only the people by group and label. All of them are put in the "
    "first column, whatever was predicted."
)
# How to read a dry run, by federation.secure.
_LEGENDS = {"none": _TABLES, "weights": f"{_TABLES}\n{_MASKS}", "all": f"{_SIZES}\n{_MASKS}"}


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.overrides and not options.dry_run:
        parser.error("KEY=VALUE goes with --dry-run")

    from fl_fair.privacy.policy import Policy

    policy = Policy.read(options.policy)
    if options.public_key:
        from fl_fair.federation.sites.credentials import public_key

        print(public_key(policy.folder))
        return 0
    if policy.data is not None and not policy.data.exists():
        raise InputError(f"The policy's data, {policy.data}, does not exist.")
    if options.dry_run:
        from fl_fair.experiments.dry_run import dry_run

        secure = dry_run(policy, options.overrides, _show).secure
        print(f"\nThis run has federation.secure={secure}.\n{_LEGENDS[secure]}")
        print("\nThe policy allows this run. Nothing was sent, and no privacy budget was spent.")
        return 0
    if os.name == "nt":
        raise InputError("A site needs Linux or macOS. On Windows, use WSL.")
    if policy.certificate is not None:
        try:
            ssl.create_default_context(cafile=policy.certificate)
        except OSError as error:
            raise InputError(
                f"Cannot use the policy's certificate, {policy.certificate}: {error.strerror}. It "
                "is the file ca.crt from the coordinator."
            ) from None

    from fl_fair.experiments import client_app
    from fl_fair.experiments.run import sigterm_interrupts
    from fl_fair.federation.sites.guard import Guard
    from fl_fair.federation.sites.resident import attend

    guard = Guard(policy, client_app.app, _note)
    _say(f"The site {policy.name} records what it sends in {guard.log.path}.")
    if policy.epsilon is not None:
        _say(f"Its privacy ledger is in {guard.ledger}.")
    with suppress(KeyboardInterrupt), sigterm_interrupts():
        attend(policy, guard, _say)
    _say("Stopped.")
    return 0


def _say(line: str) -> None:
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {printable(line)}", flush=True)


def _subject(entry: dict[str, Any]) -> str:
    return entry["message"] + (f" in round {entry['round']}" if entry.get("round") else "")


def _note(entry: dict[str, Any]) -> None:
    outcome = f"not answered. {entry['error']}" if "error" in entry else "answered."
    _say(f"{_subject(entry)}: {outcome}")


def _show(entry: dict[str, Any]) -> None:
    import yaml

    content = entry.get("sent") or {"error": entry["error"]}
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    print(f"\nAsked for {_subject(entry)}, the site would send:")
    print("\n".join(f"  {printable(line)}" for line in text.splitlines()))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fl-fair site",
        description="Join a federation. The site runs only its installed fl-fair, on its own file, "
        "and refuses any run that breaks its policy.",
        epilog="example: fl-fair site north.yaml --dry-run rounds=2",
    )
    parser.add_argument("policy", type=Path, metavar="POLICY", help="the site's YAML file")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the dry run's settings")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="show what a run would be sent, without connecting")
    add("--public-key", action="store_true", help="print the key for the coordinator and peers")
    return parser
