"""ROC, calibration error and fairness measures."""
