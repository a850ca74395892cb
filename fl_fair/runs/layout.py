"""The files of a run directory."""

CONFIG = "config.yaml"
COUNTS = "counts.jsonl"
ROUNDS = "rounds.csv"
SUMMARY = "summary.json"
MODEL = "model.safetensors"
PERSONAL = "personal.safetensors"
ENCODING = "encoding.json"
CHECKPOINT = "checkpoint.safetensors"
RULE = "rule.json"
RULE_COUNTS = "rule_counts.json"
REPORT = "report.html"
LOCK = ".lock"
# Under privacy=dp: what clients know the run by after a resume, and simulated clients' ledgers.
RUN_ID = "run-id"
LEDGERS = "ledgers"
# Under secure sums: the sites of the latest sum, and the fewest that each one's policy allows.
SUMS = "sums.json"
SITES = "sites"  # their own reports, from a rehearsal of federation.secure=all

# The columns of rounds.csv that hold a JSON list of names.
NAME_COLUMNS = ("clients_answered", "clients_missing", "clients_missing_in_training")
