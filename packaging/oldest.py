"""Prints the oldest releases that a pyproject.toml allows, as a requirements file."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    pin = re.sub(r">=([^,]+).*", r"==\1", requirement)
    print(f"{pin}; python_version < '3.13'")  # later Pythons have no wheels of them all
