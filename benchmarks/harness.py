"""What every benchmark shares: targets, Markdown tables, and an exit status that tells of a miss.

Tables go to stdout. The machine and the missed targets go to stderr. This file needs only what
gpu.py does, which runs where little is installed.
"""

import operator
import os
import platform
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import somrpm
from somrpm._runtime.limits import default_threads

ROOT = Path(__file__).parents[1]
WORK = Path(tempfile.gettempdir()) / "somrpm-bench"
# Some machines set these, and they slow NumPy or the start of Python.
SLOWING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
MISSED = "Missed: "
RELATIONS = {"at least": operator.ge, "at most": operator.le}

misses = []


@dataclass(frozen=True)
class Target:
    """Such as Target("at least", 40). A value of NaN misses every target."""

    relation: str
    bound: float
    unit: str = "x"

    def __str__(self):
        return f"{self.relation} {self.bound:g}{self.unit}"

    def check(self, name, value):
        """Record a miss, and return the text for a table's cell."""
        if RELATIONS[self.relation](value, self.bound):
            return str(self)
        misses.append(f"{name}: {value:.4g}{self.unit}, where the target is {self}")
        return f"{self}, **missed**"


@contextmanager
def attempt(name):
    """Count an error, such as a missing peer, as a miss, and go on to the next measurement."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        cause = str(error).strip().rpartition("\n")[2]
        misses.append(f"{name} was not measured. {type(error).__name__}: {cause}")


def finish():
    sys.exit("\n".join(MISSED + miss for miss in misses) or 0)


def machine():
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):  # only Linux on x86 names its processor here
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(":")[2].strip()
    return (
        f"somrpm {somrpm.__version__}, Python {platform.python_version()}, "
        f"{default_threads()} cores of {processor}"
    )


def run_tables(parser, *tables):
    """Call the tables that the command line names, or all, with its options. Then exit."""
    by_name = {table.__name__: table for table in tables}
    if len(tables) > 1:
        parser.add_argument("tables", nargs="*", choices=by_name, help="all, if none is named")
    options = parser.parse_args()
    if os.environ.keys() & SLOWING:  # NumPy has read them by now, so start again without them
        clean = {key: value for key, value in os.environ.items() if key not in SLOWING}
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=clean).returncode)
    print(machine(), file=sys.stderr)
    WORK.mkdir(exist_ok=True)
    for name in getattr(options, "tables", None) or by_name:
        with attempt(name):
            by_name[name](options)
    finish()


def from_tests(name):
    """Import a module of tests/, such as "rpm/rpm_oracle"."""
    path = ROOT / "tests" / name
    sys.path.append(str(path.parent))
    return import_module(path.name)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
