"""Makes the environment for pfl, whose pins clash with fl-fair's. It borrows this one's torch."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

DEFAULT = Path(sys.prefix, "pfl")


def pfl_python(folder):
    """The interpreter of the environment in this folder. Making it needs the network, once."""
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    python, ready = Path(paths["scripts"], "python").absolute(), folder / ".ready"
    if not ready.exists():
        venv.create(folder, with_pip=True, symlinks=True)
        # Its own packages come first, and pip counts those behind them as installed.
        Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        install = "-m pip install --quiet --no-warn-conflicts pfl[pytorch]==0.6.0"
        subprocess.run([python, *install.split()], check=True)
        ready.touch()
    return str(python)


if __name__ == "__main__":
    print(pfl_python(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT))
