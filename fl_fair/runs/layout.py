"""The files of a run directory."""

from pathlib import Path

from fl_fair.errors import InputError

FORMAT_VERSION = 1

CONFIG = "config.yaml"
COUNTS = "counts.jsonl"
ROUNDS = "rounds.csv"
SUMMARY = "summary.json"
MODEL = "model.safetensors"
ENCODING = "encoding.json"
CHECKPOINT = "checkpoint.safetensors"
RULE = "rule.json"
RULE_COUNTS = "rule_counts.json"
REPORT = "report.html"
LOCK = ".lock"

# The columns of rounds.csv that hold a JSON list of names.
NAME_COLUMNS = ("clients_answered", "clients_missing", "clients_missing_in_training")


def check_format(path: Path, header: object) -> None:
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no format_version, so it is not from an fl-fair run.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this fl-fair reads up to format {FORMAT_VERSION}. "
            "Upgrade fl-fair to open it."
        )
