"""Runs the speed and memory benchmarks, one after another. Give it a quiet machine."""

import subprocess
import sys

BENCHMARKS = (
    "training_speed",
    "deployed_round",
    "decomposition_speed",
    "bound_speed",
    "audit_speed",
    "audit_file",
    "audit_load",
)

failed = False
for name in BENCHMARKS:
    print(f"\n## python -m benchmarks.{name}", flush=True)
    failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode != 0
sys.exit(failed)
