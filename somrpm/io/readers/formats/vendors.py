"""Know instrument makers' files, which does not need RosettaSciIO."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LAZY = {"lazy": True}


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    suffixes: str = ""
    options: dict[str, Any] = field(default_factory=dict)


HORIBA = Format("Horiba LabSpec", "jobinyvon")
DELMIC = Format("Delmic", "delmic")
RIPPLE = Format("Ripple", "ripple", ".rpl", LAZY)
FORMATS = (
    RIPPLE,
    Format("Renishaw", "renishaw", ".wdf"),
    Format("Bruker", "bruker", ".bcf .spx", LAZY | {"index": "all"}),
    Format("JEOL", "jeol", ".pts .asw .eds", LAZY),
    Format("EDAX", "edax", ".spd .lsd", LAZY),
    Format("Gatan", "digitalmicrograph", ".dm3 .dm4", LAZY),
    Format("HyperSpy", "hspy", ".hspy", LAZY),
    Format("HyperSpy", "zspy", ".zspy"),
    Format("EMD", "emd", ".emd", LAZY),
    Format("TIA", "tia", ".emi .ser", LAZY),
    Format("TriVista", "trivista", ".tvf"),
    Format("Digital Surf", "digitalsurf", ".sur .pro"),
    Format("Phenom", "phenom", ".elid"),
    Format("Panta Rhei", "pantarhei", ".prz", LAZY),
    Format("MRC", "mrc", ".mrc", LAZY),
    Format("EMSA", "msa", ".msa .emsa"),
)
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes.split()}


def beside(path: Path, suffix: str) -> list[Path]:
    """List the file, if any, that has this one's name with another suffix."""
    names = (path.with_suffix(each) for each in (suffix, suffix.upper()))
    return [each for each in names if each.is_file()][:1]


def _is_delmic(path: Path) -> bool:
    import h5py

    with suppress(OSError, KeyError, RuntimeError), h5py.File(path, locking=False) as file:
        return "Acquisition0/SVIData" in file and "Acquisition0/PhysicalData" in file
    return False


def find_format(path: Path) -> Format | None:
    suffix = path.suffix.lower()
    if not path.is_file():
        return BY_SUFFIX[suffix] if suffix == ".zspy" and path.is_dir() else None
    if suffix == ".xml":
        with path.open("rb") as file:
            return HORIBA if b"<LSX_Data" in file.read(256) else None
    if suffix in (".h5", ".hdf5"):
        return DELMIC if _is_delmic(path) else None
    if suffix == ".raw":
        is_envi = beside(path, ".hdr") or beside(path, ".raw.hdr")
        return RIPPLE if beside(path, ".rpl") and not is_envi else None
    return BY_SUFFIX.get(suffix)
