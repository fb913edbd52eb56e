"""Figures, as bytes: those drawn with Pillow (`chart`), and with matplotlib (`plotting`)."""
