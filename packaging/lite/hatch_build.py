"""Gives the small install the files of the whole one. An sdist cannot reach into the checkout, so it carries copies."""

import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_COPIES = "whole"


class WholeSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, dict[str, str]]) -> None:
        here = Path(self.root)
        root = here / _COPIES if (here / _COPIES).is_dir() else here.parents[1]
        whole = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
        wheel = whole["tool"]["hatch"]["build"]["targets"]["wheel"]
        places = {name: name for name in wheel["packages"]} | wheel["force-include"]
        if self.target_name == "sdist":
            places = {name: f"{_COPIES}/{name}" for name in (*places, "pyproject.toml", "LICENSE")}
        build_data["force_include"] |= {str(root / name): place for name, place in places.items()}
        if self.target_name == "wheel":
            build_data["extra_metadata"][str(root / "LICENSE")] = "LICENSE"
