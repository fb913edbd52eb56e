"""Joins files to arithmetic."""
