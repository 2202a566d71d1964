"""The further questions of an audit, each in words and tables."""
