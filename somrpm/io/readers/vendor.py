"""Instrument makers' files, through RosettaSciIO."""

from pathlib import Path


def is_vendor_file(path: Path) -> bool:
    return False
