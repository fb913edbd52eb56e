import cubes
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from somrpm import SVMDICA


@parametrize_with_checks([SVMDICA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_gives_the_features_of_reduce(somrpm, tmp_path):
    cube, labels = cubes.materials(), 1 + np.arange(30)[:, None] // 10 + np.zeros(40, int)
    paths = cubes.saved(tmp_path, cube), "--labels", cubes.saved(tmp_path, labels, "labels.npy")
    assert somrpm("reduce", *paths, "-o", tmp_path / "features.npy", "--features", 4).exit_code == 0
    ours = SVMDICA(4).fit_transform(cube.reshape(-1, 24), labels.ravel())
    np.testing.assert_allclose(ours, np.load(tmp_path / "features.npy").reshape(-1, 4), atol=1e-5)


def test_it_finds_classes_that_a_strong_nuisance_hides():
    random, names = np.random.default_rng(0), np.array(["corn", "soy", "wheat"])[np.arange(600) % 3]
    pixels = random.normal(size=(600, 30)) + 30 * random.normal(size=(600, 5)) @ random.random(
        (5, 30)
    )
    pixels[np.arange(600), np.arange(600) % 3] += 8
    scores = [
        make_pipeline(*steps, KNeighborsClassifier())
        .fit(pixels[:300], names[:300])
        .score(pixels[300:], names[300:])
        for steps in ([], [SVMDICA(3)])
    ]
    assert scores[0] < 0.6 and scores[1] > 0.95


def test_a_wrong_setting_is_a_value_error():
    with pytest.raises(ValueError, match=r"reduction\.svm_cost"):
        SVMDICA(svm_cost=-1).fit(np.eye(4), [0, 1, 0, 1])
