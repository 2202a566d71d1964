"""Where the Snakefile and its companions are: in the checkout, or inside the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
HOME = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = HOME / "Snakefile"
PYCAVE_SCRIPT = HOME / "workflow" / "scripts" / "cluster_pycave.py"
PYCAVE_ENVIRONMENT = HOME / "envs" / "pycave.yaml"
CAPTIONS = _PACKAGE / "report" / "captions"
CONFIG = Path("config.yaml")
STAGES = sorted({path.stem for path in _PACKAGE.glob("stages/[!_]*.py")} - {"publish", "conclude"})
"""The stages that have a rule of their name."""
