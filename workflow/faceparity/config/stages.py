"""Each stage's outputs. A stage is a rule and the module of the same name in `stages/`."""

from dataclasses import dataclass, field

TABLE = ".parquet"
FOLDER = ""


@dataclass(frozen=True)
class Stage:
    outputs: dict[str, str] = field(default_factory=lambda: {"table": TABLE})
    """The ending of each output's file name."""
    costly: bool = False
    """Whether a run says why it is out of date."""
    keyed_by_code: bool = True
    gpu: bool = False
    """Whether it takes a GPU where there is one."""
    sealed: bool = False
    """Whether its outputs need checksums beside them, having none of their own."""


def _tables(main: str, *others: str) -> dict[str, str]:
    return {main: TABLE} | {name: f".{name}{TABLE}" for name in others}


_FOLDER = {"folder": FOLDER}
STAGES = {
    "download": Stage({"file": ".download"}, keyed_by_code=False),
    "unpack": Stage(_FOLDER, keyed_by_code=False),
    "draw": Stage(_FOLDER),
    "read_dataset": Stage(_tables("pairs", "images")),
    "list_pictures": Stage(),
    "detect": Stage(costly=True, gpu=True),
    "take_faces": Stage(),
    "label": Stage(),
    "pack": Stage({"table": TABLE, "crops": ".pack"}, costly=True),
    "train": Stage({"weights": ".safetensors", "history": TABLE}, costly=True, gpu=True),
    "export_onnx": Stage({"weights": ".onnx"}, sealed=True),
    "embed": Stage(costly=True, gpu=True),
    "project": Stage(),
    "import_embeddings": Stage(),
    "score": Stage(_tables("scores", "losses")),
    "cluster": Stage(),
    "prepare_pycave": Stage(),
    "cluster_pycave": Stage(keyed_by_code=False),
    "calibrate": Stage(_tables("predictions", "thresholds")),
    "learn": Stage(_tables("predictions", "thresholds"), costly=True, gpu=True),
    "evaluate": Stage(_tables("metrics", "groups")),
    "measure": Stage(_tables("groups", "fairness", "gains", "curves")),
    "assemble": Stage(),
    "compare_cohorts": Stage(_tables("aucs", "false_accepts", "impostors")),
    "estimate": Stage(),
    "probe": Stage(),
    "run_benchmark": Stage(),
    "decode": Stage(costly=True, gpu=True),
    "summarise": Stage(_FOLDER, sealed=True),
    "tabulate": Stage(_FOLDER, sealed=True),
    "plot": Stage(_FOLDER, sealed=True),
    "write_page": Stage({"file": ".html"}, sealed=True),
    "write_pairs": Stage({"file": ".csv"}, sealed=True),
}
