"""The files that the commands write, whole or not at all."""
