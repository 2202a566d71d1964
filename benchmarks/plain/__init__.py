"""The same work on the usual libraries. These share no code with faceparity."""
