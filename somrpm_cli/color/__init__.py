"""Palettes and their scores."""
