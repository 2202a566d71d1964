"""The settings, and what follows from them for each job. Imports no numerical library."""
