"""Find the mask or reference that a path with {stem} names for one cube."""

import glob
import os
import re
from pathlib import Path

from somrpm._runtime.files import IN_MEMORY
from somrpm.config.text import STEM, TYPED_PART
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.formats import DATA_SUFFIXES
from somrpm.io.readers.shapes import split_layer

INNER_SUFFIXES = (*DATA_SUFFIXES, ".ome", ".tif")  # as in scene.img.hdr and scene.ome.tif
PRODUCT_FILE = re.compile(r"(.+)(?:_MTL|-METADATA|-SPECTRAL_IMAGE\w*)\.\w+", re.IGNORECASE)


def stem_of(cube: Path) -> str:
    """Return the cube's name without its extension.

    Only letters after a folder's last dot are an extension.
    """
    return cube.stem if not cube.is_dir() or cube.suffix[1:].isalpha() else cube.name


def path_for(cube: Path, key: str, pattern: str) -> Path:
    """Return the file that a pattern with {stem} names for this cube.

    A relative pattern is looked for in a cube's folder, beside it, and where it was typed.
    """
    if STEM not in pattern:
        return Path(pattern)
    if cube is IN_MEMORY:
        raise ConfigError(f"{key} has {STEM}, but an array has no name. Name the file in full.")
    cube = Path(os.path.abspath(cube))  # noqa: PTH100  (a link keeps its own name and folder)
    if cube.name.startswith("MTD_MSIL"):  # every Sentinel-2 product has a file of this name
        cube = cube.parent
    typed_in, _, typed = pattern.rpartition(TYPED_PART)
    file, layer = split_layer(Path(typed))
    folders = [cube] * cube.is_dir() + [cube.parent]
    usual = Path(f"{typed_in}/") if TYPED_PART in pattern else Path.cwd()
    if not (usual / cube.name).exists() or (usual / cube.name).samefile(cube):
        folders.append(usual)  # or else the files there belong to another cube of this name
    stems = _stems(cube)
    for folder in folders:
        for stem in stems:
            if found := _matches(folder, str(file), stem):
                if len(found) > 1:
                    raise InputError(
                        f"{key} matches several files for {cube}: {found[0]} and {found[1]}. "
                        "Give a pattern that matches one."
                    )
                return Path(f"{found[0]}:{layer}") if layer else found[0]
    named = str(file).replace(STEM, stem_of(cube))
    tried = dict.fromkeys(str(folder / named) for folder in folders)
    raise InputError(
        f"{cube} has no {key}: there is no {' or '.join(tried)}. Put the file there, or correct "
        "the pattern."
    )


def _stems(cube: Path) -> list[str]:
    """Return what {stem} may stand for.

    A product's files keep the name that its makers gave, even if its folder is renamed.
    """
    stem = Path(stem_of(cube))
    stems = [stem.name, stem.stem] if stem.suffix.lower() in INNER_SUFFIXES else [stem.name]
    files = [cube]
    if cube.is_dir():
        stems, files = [cube.name, stem.name], list(cube.glob("[!.]*"))
    products = {found[1] for file in files if (found := PRODUCT_FILE.fullmatch(file.name))}
    return [*stems, *products] if len(products) == 1 else stems


def _matches(folder: Path, pattern: str, stem: str) -> list[Path]:
    """List the files that match. Only the pattern's own stars are wildcards."""
    escaped = "*".join(glob.escape(part.replace(STEM, stem)) for part in pattern.split("*"))
    names = glob.glob(escaped, root_dir=folder, recursive=True)  # noqa: PTH207  (it may be absolute)
    return sorted(folder / name for name in names)
