"""The command line: Click only."""
