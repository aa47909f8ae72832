"""Print constraints for pip that hold each requirement in pyproject.toml to its lower bound."""

import re
import tomllib
from pathlib import Path

LOWER_BOUND = re.compile(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)[^;]*(;.*)?")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if bound := LOWER_BOUND.match(requirement):
            print(f"{bound[1]}=={bound[2]}{bound[3] or ''}")
