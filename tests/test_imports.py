"""What the light commands and the analysis must not load."""

import subprocess
import sys


def test_help_and_analysis_load_nothing_heavy():
    script = """
import sys
from fl_fair.cli.main import main
main(["--help"])
assert "numpy" not in sys.modules
import fl_fair as ff
ff.audit(ff.Counts([[[[50, 10], [20, 30]]], [[[30, 30], [10, 60]]]]))
assert not {"torch", "flwr", "hydra", "cvxpy", "dit", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
