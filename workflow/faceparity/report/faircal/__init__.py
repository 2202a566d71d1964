"""The tables and figures of the FairCal reproduction (Don et al., 2023)."""
