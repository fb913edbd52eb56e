"""Satellite and airborne products, as downloaded."""

from pathlib import Path


def is_product(path: Path) -> bool:
    return False
