"""One cube in all the forms of tests/forms.py, through the real command."""

import json

import numpy as np
import pytest
from forms import PROBE_COL, PROBE_ROW, forms

FIGURES = ("rows", "cols", "bands", "valid_pixels", "good_bands")


@pytest.mark.parametrize("form", forms(), ids=lambda form: form.name)
def test_form(form, somrpm, tmp_path, monkeypatch):
    wanted = form.write(tmp_path)
    monkeypatch.chdir(tmp_path)  # so that no word of the message comes from pytest's folder
    pixel = f"{PROBE_ROW},{PROBE_COL}"
    result = somrpm("info", wanted["path"], "--json", "--stats", "--pixel", pixel)
    if form.refuse:
        assert result.exit_code == 3
        assert form.refuse in result.stderr.lower()
        return
    assert result.exit_code == 0, result.stderr
    info = json.loads(result.stdout)
    assert [info[key] for key in FIGURES] == [wanted[key] for key in FIGURES]
    assert info["mean"] == pytest.approx(wanted["mean"], rel=1e-4)
    np.testing.assert_allclose(info["spectrum"], wanted["probe"]["spectrum"], rtol=1e-4)
    if form.nm is None:
        assert info["wavelengths_nm"] is None
    else:
        np.testing.assert_allclose(info["wavelengths_nm"], form.nm, rtol=1e-4)
