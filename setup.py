"""Ship configs/ inside the package. pyproject.toml cannot add a folder to those that it finds."""

from setuptools import find_packages, setup

PRESETS = "somrpm.config.presets"

setup(packages=[*find_packages(include=["somrpm*"]), PRESETS], package_dir={PRESETS: "configs"})
