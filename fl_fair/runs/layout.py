"""The files of a run directory."""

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
