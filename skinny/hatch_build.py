"""Packs the files that fl-fair-skinny shares with fl-fair. Links would not survive on Windows."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # They are one folder up in a checkout, and here in the source archive.
        here = Path(self.root)
        source = here if (here / "fl_fair").is_dir() else here.parent
        inside = "fl_fair/" if self.target_name == "wheel" else ""
        places = {"fl_fair": "fl_fair", "conf": f"{inside}conf", "LICENSE": f"{inside}LICENSE"}
        build_data["force_include"] |= {str(source / name): to for name, to in places.items()}
