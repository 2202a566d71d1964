"""The choices on which the two FairCal papers and sound practice differ, and their presets."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Face = Literal["largest", "centre", "confident"]


class Protocol(BaseModel):
    """The defaults are the `strict` preset. docs/protocols.md explains each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    rfw_folds: Literal["blocks", "five"] = "five"
    drop_unusual_sizes: bool = False
    drop_rfw_identities: bool = False
    facenet_margin: int = Field(default=14, ge=0, lt=160)
    facenet_face: Face = "centre"
    facenet_pixels: Literal["standardised", "unit"] = "standardised"
    aligned_face: Face = "centre"
    arcface_channels: Literal["rgb", "bgr"] = "rgb"
    normalise_embeddings: bool = True
    gmm_regularisation: float = Field(default=1e-3, gt=0)
    baseline_score: Literal["raw", "probability"] = "raw"
    oracle_mixed_pairs: Literal["global", "zero"] = "global"
    agenda_bfw_identity: Literal["person", "image"] = "person"
    fsn_target: Literal["column", "fixed"] = "column"
    fsn_unreachable: Literal["global", "sentinel"] = "global"
    ftc_scores_with_dropout: bool = False
    calibration_groups: Literal["main", "overlapping"] = "main"
    group_ddof: Literal[0, 1] = 0
    fold_ddof: Literal[0, 1] = 1
    thresholds: Literal["calibration", "test"] = "calibration"
    group_rates: Literal["counted", "interpolated"] = "counted"
    ties: Literal["averaged", "row_order"] = "averaged"

    def pick(self, *names: str) -> dict[str, Any]:
        """Only the settings that a stage uses, so that the others stay out of its key."""
        return {name: getattr(self, name) for name in names}

    def conventions(self) -> dict[str, Any]:
        """The settings that the metrics use."""
        return self.pick("calibration_groups", "group_ddof", "thresholds", "group_rates", "ties")


_BOTH_PAPERS: dict[str, Any] = {
    "aligned_face": "confident",
    "normalise_embeddings": False,
    "gmm_regularisation": 1e-6,
    "oracle_mixed_pairs": "zero",
    "fsn_target": "fixed",
    "fsn_unreachable": "sentinel",
    "ftc_scores_with_dropout": True,
    "thresholds": "test",
    "group_rates": "interpolated",
    "ties": "row_order",
}

PRESETS = {
    "strict": Protocol(),
    "original": Protocol(**_BOTH_PAPERS, facenet_pixels="unit", fold_ddof=0),
    "reproduction": Protocol(
        **_BOTH_PAPERS,
        rfw_folds="blocks",
        drop_unusual_sizes=True,
        drop_rfw_identities=True,
        facenet_margin=0,
        facenet_face="largest",
        arcface_channels="bgr",
        baseline_score="probability",
        agenda_bfw_identity="image",
        calibration_groups="overlapping",
        group_ddof=1,
    ),
}
