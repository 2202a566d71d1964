"""The settings: their schema, their loading, and the names that they may use."""
