"""Print srlib's dependencies, each pinned to the oldest version that pyproject.toml allows."""

import tomllib

from tools.cache import ROOT


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


if __name__ == "__main__":
    print(*floors(), sep="\n")
