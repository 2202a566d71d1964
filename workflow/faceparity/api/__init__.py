"""The public `audit`, which the command calls too."""
