"""The command line: thin calls of the functions in `gigaseg`."""
