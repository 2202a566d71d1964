"""Tables in, findings out. A study's jobs and `faceparity audit` make the same calls."""
