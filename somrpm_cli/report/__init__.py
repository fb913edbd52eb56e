"""Figures and the HTML page, as bytes."""
