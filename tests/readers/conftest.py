import warnings

import pytest
from rasterio.errors import NotGeoreferencedWarning
from reader_files import write_files

from somrpm.io.readers import open_cube


@pytest.fixture(autouse=True)
def no_map_needed():
    """The readers set this filter on import, and pytest drops it for each test."""
    warnings.simplefilter("ignore", NotGeoreferencedWarning)


@pytest.fixture
def opened(tmp_path):
    """Write some files, and open the first with these input settings."""
    return lambda files, **settings: open_cube(write_files(tmp_path, files), **settings)
