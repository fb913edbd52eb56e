"""The estimator: SOM-RPM with scikit-learn's interface.

It does not derive from BaseEstimator, since importing scikit-learn would add half to a small `run`.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from somrpm._runtime.files import writing
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.limits import Resources
from somrpm._typing import Allocate
from somrpm.adapting import check_calibrations, open_for
from somrpm.cleaning import clean_dataset
from somrpm.config.schema import APPLYING, PICTURE_ONLY, Config, SomConfig
from somrpm.config.text import changed, changes_in, settings
from somrpm.engine import open_backend
from somrpm.engine.dataset import Dataset
from somrpm.engine.memory import Budget
from somrpm.engine.scene import open_scenes
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import CubeLike
from somrpm.io.readers.arrays import like
from somrpm.mapping import MappedScene, map_scene
from somrpm.model import Model, read_model, write_model
from somrpm.scene_map import SceneMap, strips
from somrpm.training import Checkpoint, Trained, check_settings, color_som, lay_out_som, train_som


@dataclass(kw_only=True, eq=False, repr=False)
class SOMRPM:
    """A toroidal self-organizing map, colored by a relational perspective map.

    A cube is a path, the result of `open_cube`, a NumPy array of rows x cols x bands, or an
    `xarray.DataArray`. Arrays and files are read in blocks, so they may be larger than memory.

    Parameters
    ----------
    size, epochs, topology, training, neighborhood, sigma_max, sigma_min, sigma_decay, rare, \
lr_max, lr_min, lr_decay, shuffle, init, init_weights, max_pixels : optional
        The `som.*` settings. None takes the value from `config`, or else the default.
    seed : int, optional
        The seed of every random choice, likewise.
    config : str, path or dict, optional
        A preset's name, a YAML file, or settings such as ``{"color.palette": "solid"}``.
    threads : int, optional
        By default, as many as the job was given. Results do not depend on it.
    memory : int or str, optional
        A limit in bytes, or such as "4G", on top of the arrays that the caller holds. What does
        not fit goes to a scratch file. By default, the memory that is available.
    device : {"cpu", "cuda"}
        Where to search for BMUs.
    scheduler : str or path, optional
        A Dask scheduler's address or scheduler file. The cubes must then be files.

    Attributes
    ----------
    weights_ : array of shape (neurons, features)
        In preprocessed units: the features of `auto`, or else the used bands.
        Neuron ``row * size + col`` is at that place on the grid.
    hits_ : array of shape (neurons,)
        How many training pixels have each neuron as their BMU.
    colors_ : uint8 array of shape (neurons, 3)
        Each neuron's sRGB color.
    used_bands_ : array of shape (used bands,)
        The bands that cleaning has left, counted from 0.
    n_features_in_ : int
        The bands of the training cubes.
    quantization_error_, topographic_error_ : float
        Over all training pixels.
    model_ : somrpm.model.Model
        All that `save` writes.

    Examples
    --------
    >>> import numpy as np, somrpm
    >>> cube = np.random.default_rng(0).random((20, 30, 8))
    >>> model = somrpm.SOMRPM(size=4, epochs=5).fit(cube)
    >>> model.colors_.shape, model.predict(cube).shape
    ((16, 3), (20, 30))
    """

    size: int | None = None
    epochs: int | None = None
    topology: str | None = None
    training: str | None = None
    neighborhood: str | None = None
    sigma_max: float | None = None
    sigma_min: float | None = None
    sigma_decay: str | None = None
    rare: float | None = None
    lr_max: float | None = None
    lr_min: float | None = None
    lr_decay: str | None = None
    shuffle: bool | None = None
    init: str | None = None
    init_weights: str | Path | None = None
    max_pixels: int | None = None
    seed: int | None = None
    config: str | Path | Mapping[str, Any] | Config | None = None
    threads: int | None = None
    memory: int | str | None = None
    device: str = "cpu"
    scheduler: str | Path | None = None

    def fit(self, *cubes: CubeLike, y: None = None, **options: Any) -> Self:
        """Train on one or several cubes with the same bands. They may also come as one list.

        `options` are `wavelengths` and `mask`, as in `open_cube`, and hold for all the cubes.
        `y` is ignored.
        """
        with self._training_data(cubes, options) as dataset:
            self.fit_dataset(dataset)
        return self

    def transform(self, cube: CubeLike, **options: Any) -> Any:
        """Return the picture: uint8 RGBA of shape (rows, cols, 4), clear where there is no data.

        Pixels far beyond all training pixels get black and white stripes, and a logged warning.
        A volume gives (slices, rows, cols, 4). A DataArray gives a DataArray with its coordinates.
        `options` are `wavelengths` and `mask`, as in `open_cube`.
        """
        with self._new_data(cube, options) as dataset:
            return self._picture(cube, dataset, self.map_dataset(dataset))

    def predict(self, cube: CubeLike, **options: Any) -> Any:
        """Return each pixel's BMU: uint16 of shape (rows, cols), 65535 where there is no data.

        A pixel far beyond all training pixels gets 65534, and a warning is logged.
        Volumes, DataArrays and `options` are as in `transform`.
        """
        with self._new_data(cube, options) as dataset:
            return like(cube, self.map_dataset(dataset).bmu, dataset.config.input)

    def fit_transform(self, cube: CubeLike, y: None = None, **options: Any) -> Any:
        """Train on one cube and return its picture, which saves `transform` its pass."""
        with self._training_data([[cube]], options) as dataset:
            return self._picture(cube, dataset, self.fit_map_dataset(dataset))

    def save(self, path: str | Path) -> None:
        """Write the model's archive, whole or not at all. `load` and the command can read it."""
        model, path = self._fitted(), Path(path)
        with writing(path), tempfile.TemporaryDirectory(".tmp", ".somrpm-", path.parent) as folder:
            write_model(staged := Path(folder, path.name), model)
            staged.replace(path)

    # The three methods below take open datasets, which bring their own settings and limits. They
    # serve the command, which checks its outputs between opening the cubes and training.

    def fit_dataset(
        self,
        dataset: Dataset,
        checkpoint: Checkpoint | None = None,
        allocate: Allocate | None = None,
        after_som: Callable[[Trained], None] = lambda _: None,
    ) -> Trained:
        """`after_som` is called before the neurons are laid out and colored."""
        config = dataset.config
        cleaned = clean_dataset(dataset, config.som.max_pixels)
        trained = train_som(dataset, cleaned, checkpoint, allocate)
        after_som(trained)
        layouts = lay_out_som(trained.som, config)
        self._set_model(color_som(trained.preparation, trained.som, layouts, config))
        return trained

    def fit_map_dataset(
        self,
        dataset: Dataset,
        checkpoint: Checkpoint | None = None,
        after_som: Callable[[Trained], None] = lambda _: None,
    ) -> MappedScene:
        allocate, shaded = dataset.allocator(), dataset.config.color.shading
        trained = self.fit_dataset(dataset, checkpoint, None if shaded else allocate, after_som)
        return trained.scene_map(self.model_, dataset, allocate)

    def map_dataset(self, dataset: Dataset) -> MappedScene:
        return map_scene(self._fitted(), dataset)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params():
            raise ConfigError(
                f"SOMRPM has no parameter {min(unknown)}. Other settings go in `config`."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        given = (each.name for each in fields(self) if getattr(self, each.name) is not each.default)
        return f"SOMRPM({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        cubes = InputTags(two_d_array=False, three_d_array=True, allow_nan=True)
        return Tags(None, TargetTags(required=False), TransformerTags([]), input_tags=cubes)

    def _set_model(self, model: Model) -> None:
        som, bands = model.som, model.preparation.bands
        self.model_, self.colors_ = model, model.palettes[0].rgb
        self.weights_, self.hits_ = som.weights, som.hits
        self.used_bands_, self.n_features_in_ = bands.used, bands.total
        self.quantization_error_ = som.quantization_error
        self.topographic_error_ = som.topographic_error

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            with own_warning_filters():
                from sklearn.exceptions import NotFittedError

            raise NotFittedError("this SOMRPM is not fitted yet. Call fit, or load a model.")
        return self.model_

    def _resources(self) -> Resources:
        return Resources.of(self.threads, self.memory, self.device, self.scheduler)

    @contextmanager
    def _training_data(self, cubes: Sequence[Any], options: dict[str, Any]) -> Iterator[Dataset]:
        # A scikit-learn pipeline passes y=None as a second cube.
        listed = [each for cube in cubes for each in _as_list(cube) if each is not None]
        if not listed:
            raise InputError(
                "there is no cube to train on. Give a path, an array, or a list of them."
            )
        own = {f"som.{name}": getattr(self, name) for name in SomConfig.__struct_fields__}
        own = {
            key: value for key, value in (own | {"seed": self.seed}).items() if value is not None
        }
        config = changed(Config(), changes_in(self.config) | changes_in(own) | PICTURE_ONLY)
        check_settings(config, resources := self._resources())
        with open_backend(resources) as backend:
            scenes = open_scenes(listed, config.input, config.peaks, resources, **options)
            with backend.dataset(scenes, config) as dataset:
                yield dataset

    @contextmanager
    def _new_data(self, cube: CubeLike, options: dict[str, Any]) -> Iterator[Dataset]:
        model, changes = self._fitted(), changes_in(self.config)
        free = {
            key: changes[key] for key in changes if key.startswith((*APPLYING, "color.shading"))
        }
        config = changed(model.config, free | PICTURE_ONLY)
        check_calibrations(model.preparation, config)
        with (
            open_backend(self._resources()) as backend,
            backend.dataset(
                [open_for(model.preparation, cube, config, **options)], config
            ) as dataset,
        ):
            yield dataset

    def _picture(self, cube: CubeLike, dataset: Dataset, scene: SceneMap) -> Any:
        # The scene's own arrays take up to 9 bytes a pixel of the same spare memory.
        rgba = Budget(dataset.plan.spare - 9 * scene.bmu.size).allocate(
            (*scene.bmu.shape, 4), np.uint8
        )
        for where in strips(scene.bmu.shape):
            rgba[where] = scene.picture(self.model_.palettes[0], where, shade=True)
        return like(cube, rgba, dataset.config.input)


def _as_list(cubes: Any) -> list[Any]:
    return list(cubes) if isinstance(cubes, list | tuple | Iterator) else [cubes]


def load(path: str | Path, **params: Any) -> SOMRPM:
    """Read a model that `SOMRPM.save` or the command has written.

    Parameters
    ----------
    path : str or path
        The archive, from this version or any earlier one.
    **params
        Parameters of `SOMRPM`, such as `memory`, or a `config` with the `input.*` settings of the
        cubes to come. The others are as in training, so that a clone trains in the same way.

    Returns
    -------
    SOMRPM
        A fitted estimator.
    """
    model = read_model(Path(path))
    stored = {
        key: value
        for key, value in changes_in(model.config).items()
        if value != settings()[key].default
    }
    som = {key[4:]: stored.pop(key) for key in list(stored) if key.startswith("som.")}
    config = stored | changes_in(params.pop("config", None))
    estimator = SOMRPM(**som, config=config or None).set_params(**params)
    estimator._set_model(model)
    return estimator
