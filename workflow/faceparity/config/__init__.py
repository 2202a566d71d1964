"""Settings, protocol presets and the plan of jobs. Imports no numerical library."""
