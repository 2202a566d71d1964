from faceparity.stages.calibrate import calibrate as learn

__all__ = ["learn"]
