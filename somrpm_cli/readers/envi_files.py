"""Which header goes with which data file."""

from pathlib import Path

from somrpm_cli.errors import InputError
from somrpm_cli.readers.faults import reading

DATA_SUFFIXES = ("", ".img", ".raw", ".dat", ".bil", ".bip", ".bsq", ".bin", ".gz", ".sli")
TIFF_SUFFIXES = (".tif", ".tiff")


def named_like(folder: Path, stem: str) -> list[tuple[str, Path]]:
    """List the files whose names go on from `stem`, each after the rest of its name in lower case.

    Case counts only where it tells files apart.
    """
    with reading(folder):
        paths = sorted(
            path for path in folder.iterdir() if path.name.lower().startswith(stem.lower())
        )
    found = [(path.name[len(stem) :].lower(), path) for path in paths if path.is_file()]
    found = [(rest, path) for rest, path in found if rest[:1] in ("", ".")]
    exact = {rest for rest, path in found if path.name.startswith(stem)}
    return [(rest, path) for rest, path in found if rest not in exact or path.name.startswith(stem)]


def header_beside(data: Path) -> Path | None:
    stems = [data.name, data.stem]
    if data.suffix.lower() == ".gz":
        stems.append(Path(data.stem).stem)
    for stem in stems:
        for rest, path in named_like(data.parent, stem):
            if rest == ".hdr":
                return path
    return None


def data_beside(header: Path, size: int | None, is_tiff: bool = False) -> Path | None:
    """Find the header's data: by name, then by its `size` in bytes, then by having no other."""
    files = [pair for pair in named_like(header.parent, header.stem) if pair[1] != header]
    tiffs = [
        path
        for rest, path in files
        if Path("x" + (rest or header.stem)).suffix.lower() in TIFF_SUFFIXES
    ]
    raw = [(rest, path) for rest, path in files if path not in tiffs and not rest.endswith(".hdr")]
    usual = [
        path
        for rest, path in raw
        if rest in DATA_SUFFIXES or (rest[:-3] in DATA_SUFFIXES[1:] and rest.endswith(".gz"))
    ]
    fitting = [path for _, path in raw if path.stat().st_size == size]
    names = {rest for rest, _ in files}
    owned = [path for rest, path in raw if rest and rest + ".hdr" in names]
    for group in (
        tiffs if is_tiff else [],
        [path for path in usual if path.name == header.stem],
        [path for path in fitting if path in usual and path not in owned],
        [path for path in fitting if path not in owned],
        [path for path in usual if path not in owned],
        fitting,
        usual,
        tiffs,
    ):
        if len(group) > 1:
            listed = " or ".join(path.name for path in group)
            raise InputError(f"{header} may describe {listed}. Name the data file instead.")
        if group:
            return group[0]
    return None
