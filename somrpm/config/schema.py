"""Every setting, with its default, limits and meaning. `somrpm config` and the docs print this."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, structs

from somrpm.config import MethodName
from somrpm.errors import ConfigError

MAX_SOM_SIZE = 128


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings, which are checked whether they come from a file or from Python."""

    def __post_init__(self) -> None:
        for field in _fields(type(self)):
            if (value := getattr(self, field.name)) is not field.default:
                structs.force_setattr(self, field.name, self._converted(field, value))

    def _converted(self, field: structs.FieldInfo, value: object) -> object:
        try:
            plain = msgspec.to_builtins(value, enc_hook=plain_value)
            return msgspec.convert(plain, field.type, strict=False)
        except (msgspec.ValidationError, TypeError) as error:
            problem = str(error).partition(" - at")[0].replace("`", "").replace("array", "list")
        if "enum" in problem and (allowed := choices(field.type)):
            problem = f"choose from {', '.join(allowed)}"
        section = type(self).__name__.removesuffix("Config").lower()
        key = f"{section}.{field.name}".lstrip(".")
        raise ConfigError(f"{key} cannot be {value!r:.80}: {problem[0].lower()}{problem[1:]}.")


_fields = cache(structs.fields)


def plain_value(value: Any) -> object:
    """Convert paths, ranges, and NumPy's numbers and arrays."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError("expected a number, a text or a list")


def choices(annotation: object) -> list[str]:
    """Return the words that a setting of this type allows, if it is limited to some."""
    if get_origin(annotation) is Literal:
        return sorted(get_args(annotation))
    return [word for part in get_args(annotation) for word in choices(part)]


def about(meaning: str, **limits: Any) -> Meta:
    return Meta(description=meaning, **limits)


Count = Annotated[int, Meta(ge=1, le=10**12)]
FilePath = Annotated[str, Meta(min_length=1, extra={"path": True})]
Code = Annotated[int, Meta(ge=-(2**53), le=2**53)]
Bit = Annotated[int, Meta(ge=0, le=62)]
Rigidity = Annotated[float, Meta(ge=-1, le=10)]


class InputConfig(Section, frozen=True):
    """How to read one cube. Of these, `apply` inherits only drop_off_tissue from the model."""

    variable: Annotated[str | None, about("which array of the file is the cube")] = None
    axes: Annotated[
        str | None, about("order of a bare array, such as byx; else yxb, or yxzb for 4-D")
    ] = None
    shape: Annotated[
        tuple[Count, Count] | None, about("[rows, cols], to fold a 2-D table of spectra")
    ] = None
    order: Annotated[
        Literal["C", "F"] | None, about("order of folding; null is F for MATLAB, else C")
    ] = None
    wavelengths: Annotated[
        str | None,
        about("a variable or a text file with the spectral axis", extra={"path": "if it exists"}),
    ] = None
    unit: Annotated[str | None, about("spectral unit, such as nm, um, 1/cm or m/z")] = None
    nodata: Annotated[
        float | bool | None, about("no-data value; false keeps every finite value")
    ] = None
    keep_mask: Annotated[
        FilePath | None, about("use only the pixels in these shapes, or where this raster is not 0")
    ] = None
    keep_values: Annotated[
        tuple[Code, ...], about("keep only where keep_mask has one of these values: [4, 5, 6]")
    ] = ()
    keep_bits: Annotated[
        tuple[Bit, ...], about("keep where keep_mask has one of these bits, from 0")
    ] = ()
    drop_mask: Annotated[
        FilePath | None,
        about("leave out what this mask marks; {stem}_cloud.tif gives each cube its own"),
    ] = None
    drop_values: Annotated[
        tuple[Code, ...],
        about("drop where drop_mask has no data or one of these values: [3, 8, 9]"),
    ] = ()
    drop_bits: Annotated[
        tuple[Bit, ...], about("drop where drop_mask has one of these bits, from 0")
    ] = ()
    drop_off_tissue: Annotated[
        bool, about("find the matrix around a tissue section, and leave it out; a model keeps this")
    ] = False
    dark: Annotated[
        FilePath | None, about("dark capture: a full frame, a few scan lines or one spectrum")
    ] = None
    white: Annotated[
        FilePath | None, about("white capture, likewise: pixels become (x - dark) / (white - dark)")
    ] = None
    bin: Annotated[int, about("average k x k pixels", ge=1, le=1000)] = 1
    mass_bin_width: Annotated[
        float, about("processed imzML: use fixed bins of this width, not peaks", ge=1e-6, le=1e5)
    ] = 20.0
    mass_bin_unit: Annotated[Literal["ppm", "Da"], about("unit of mass_bin_width")] = "ppm"
    mass_bins: Annotated[
        int, about("how many of the strongest mass bins to keep", ge=1, le=1_000_000)
    ] = 2000


class PeaksConfig(Section, frozen=True):
    """How the raw mass spectra of imzML become bands. `apply` uses the model's peaks."""

    pick: Annotated[bool, about("false reads the stored points, or fixed mass bins")] = True
    kind: Annotated[Literal["auto", "profile", "centroid"], about("kind of spectra")] = "auto"
    baseline: Annotated[
        bool | Annotated[float, Meta(ge=0, le=1e5)],
        about("subtract a baseline; a number is the stretch of m/z over which it is even"),
    ] = True
    align: Annotated[
        bool | Annotated[float, Meta(ge=0, le=1e4)],
        about("undo mass drift; a number is the largest shift, in ppm"),
    ] = True
    width: Annotated[
        Literal["auto"] | Annotated[float, Meta(ge=0.1, le=1e4)],
        about("in ppm: the FWHM of a profile's peaks, or of the scatter of centroids"),
    ] = "auto"
    min_snr: Annotated[
        float, about("how far a peak must stand above the mean spectrum's noise", ge=0, le=1e6)
    ] = 4.0
    limit: Annotated[int, about("the most peaks to keep", ge=1, le=1_000_000)] = 4000
    list: Annotated[FilePath | None, about("your own table of m/z, or a run's peaks.csv")] = None


class BandsConfig(Section, frozen=True):
    """Which bands to leave out, and how `apply` matches a cube to the model."""

    exclude: Annotated[
        tuple[int | str, ...], about("bands to drop, counted from 1: [104-108, 220]")
    ] = ()
    exclude_ranges: Annotated[
        tuple[tuple[float, float], ...],
        about("ranges to drop (nm for wavelengths): [[1340, 1450]]"),
    ] = ()
    drop_noisy: Annotated[
        bool, about("drop bands of low signal to noise; a rare ion's image looks like noise too")
    ] = False
    min_snr: Annotated[
        float,
        about("the least ratio of signal to noise variance that drop_noisy keeps", gt=0, le=1000),
    ] = 1.0
    resample: Annotated[bool, about("let apply resample another sensor (never m/z)")] = False
    tolerance: Annotated[
        float, about("bands match within this share of the gap to the next band", ge=0, le=0.5)
    ] = 0.25
    mass_tolerance: Annotated[
        float, about("masses must also match within this many ppm", ge=0, le=1e5)
    ] = 200.0
    check_scale: Annotated[
        bool, about("refuse a cube on another scale than the model, or than the other cubes")
    ] = True


class SavgolConfig(Section, frozen=True):
    """The `savgol` step. It never reaches across a gap left by dropped bands."""

    window: Annotated[int, about("bands in the window; odd", ge=3, le=1001)] = 7
    order: Annotated[int, about("order of the polynomial", ge=0, le=10)] = 2
    derivative: Annotated[int, about("0 smooths; 1 or 2 differentiate, per band", ge=0, le=10)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window % 2 == 0 or not self.derivative <= self.order < self.window:
            raise ConfigError("savgol.window must be odd, with derivative <= order < window.")


class BaselineConfig(Section, frozen=True):
    """The `baseline` step, which subtracts a smooth background such as fluorescence."""

    width: Annotated[
        Annotated[float, Meta(gt=0, le=1e12)] | None,
        about("foot of the widest peak to keep, in axis units; null is a tenth of the bands"),
    ] = None
    peaks: Annotated[
        Literal["auto", "up", "down"], about("way that peaks point: down in transmittance")
    ] = "auto"


NoiseKind = Literal["counts", "optical", "multiplicative"]


class DenoiseConfig(Section, frozen=True):
    """The `auto` and `denoise` steps. Each choice left at auto is worked out from the cube."""

    noise: Annotated[Literal["auto"] | NoiseKind, about("kind of noise")] = "auto"
    directions: Annotated[
        Literal["auto"] | Annotated[int, Meta(ge=1, le=32)],
        about("how many spectral directions to keep, besides those of rare materials"),
    ] = "auto"
    radius: Annotated[
        Literal["auto"] | Annotated[int, Meta(ge=0, le=12)],
        about("pixels within which similar neighbours are averaged; 0 averages nothing"),
    ] = "auto"
    brightness: Annotated[
        Literal["auto", "ignore"] | Annotated[float, Meta(ge=0, le=100)],
        about("weight of brightness beside shape; ignore is for shade and flight lines"),
    ] = "auto"
    water_vapor: Annotated[
        Literal["auto", "ignore", "keep"], about("whether water-vapour bands affect the colours")
    ] = "auto"


Decay = Literal["cosine", "linear"]


class SomConfig(Section, frozen=True):
    """The self-organizing map."""

    size: Annotated[
        int, about("neurons a side; even on a hexagonal grid", ge=2, le=MAX_SOM_SIZE)
    ] = 20
    epochs: Annotated[int, about("passes over the pixels", ge=1, le=1_000_000)] = 100
    topology: Annotated[Literal["hexagonal", "square"], about("the toroidal grid")] = "hexagonal"
    training: Annotated[
        Literal["batch", "online"], about("online is sequential, and far slower")
    ] = "batch"
    neighborhood: Annotated[
        Literal["gaussian", "triangle"], about("how a neuron's pull fades over the grid")
    ] = "gaussian"
    sigma_max: Annotated[float, about("first radius, as a fraction of size", ge=1e-6, le=10)] = 0.2
    sigma_min: Annotated[float, about("last radius, as a fraction of size", ge=1e-6, le=10)] = 0.012
    sigma_decay: Annotated[Decay, about("from the first radius to the last")] = "cosine"
    rare: Annotated[
        float,
        about("share of the neurons that may move to rare pixels after training", ge=0, le=0.25),
    ] = 0.06
    lr_max: Annotated[float, about("first learning rate; online only", gt=0, le=1)] = 0.5
    lr_min: Annotated[float, about("last learning rate; online only", ge=0, le=1)] = 0.01
    lr_decay: Annotated[Decay, about("from the first rate to the last")] = "cosine"
    shuffle: Annotated[bool, about("visit pixels in a new order each epoch; online only")] = True
    init: Annotated[Literal["pca", "random"], about("the starting weights")] = "pca"
    init_weights: Annotated[
        FilePath | None,
        about("a start of your own: .npy, neurons x used bands (or features), as preprocessed"),
    ] = None
    max_pixels: Annotated[Count | None, about("train on a seeded sample; null is every pixel")] = (
        None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.topology == "hexagonal" and self.size % 2:
            raise ConfigError(
                f"a hexagonal torus needs an even som.size, not {self.size}; "
                f"use {self.size + 1}, or som.topology=square."
            )
        for name in ("sigma", "lr"):
            if getattr(self, f"{name}_min") > getattr(self, f"{name}_max"):
                raise ConfigError(f"som.{name}_min must not exceed som.{name}_max.")


class RpmConfig(Section, frozen=True):
    """The relational perspective map, which spreads the neurons over a torus."""

    rigidity: Annotated[
        Rigidity | Annotated[tuple[Rigidity, ...], Meta(min_length=1, max_length=32)],
        about("-0.5 to 1 work well; a list gives a palette each, the main one first"),
    ] = 0.0
    metric: Annotated[str, about("distance between neurons, as in scipy's pdist")] = "euclidean"
    flat_stage: Annotated[bool, about("relax on a flat torus first")] = True
    flat_rate: Annotated[float, about("step size of the flat stage", gt=0, le=10)] = 0.5
    flat_patience: Annotated[Count, about("iterations with no new lowest energy that end it")] = 10
    ring_rate: Annotated[float, about("step size of the ring stage", gt=0, le=10)] = 0.01
    ring_patience: Annotated[Count, about("iterations with no new lowest energy that end it")] = 50
    rate_decay: Annotated[float, about("factor on the step size at each iteration", gt=0, le=1)] = (
        0.9999
    )
    max_iterations: Annotated[int, about("most steps of each stage", ge=1, le=1_000_000)] = 60
    rotations: Annotated[
        int,
        about(
            "shifts of v tried between the stages, each with u and v swapped or not", ge=1, le=360
        ),
    ] = 10

    @property
    def rigidities(self) -> tuple[float, ...]:
        listed = self.rigidity if isinstance(self.rigidity, tuple) else (self.rigidity,)
        return tuple(dict.fromkeys(listed))


PaletteName = Literal["mended", "torus", "rgb", "solid", "colorblind"]


class ColorConfig(Section, frozen=True):
    """The neurons' colours."""

    palette: Annotated[
        PaletteName, about("mended lets the ring's colours relax; torus is the published look")
    ] = "mended"
    exponent: Annotated[
        Annotated[float, Meta(gt=0, le=4)] | None,
        about("power of distances: below 1 favours fine ones; null is 0.6 for mended, else 1"),
    ] = None
    shading: Annotated[bool, about("vary the colour within a neuron")] = False


class OutputConfig(Section, frozen=True):
    """What to write, besides metrics.json. A model does not store these."""

    format: Annotated[Literal["geotiff", "envi"], about("format of the rasters")] = "geotiff"
    png: Annotated[bool, about("similarity.png, and one for each further rigidity")] = True
    similarity: Annotated[bool, about("the picture as a raster")] = True
    bmu: Annotated[bool, about("each pixel's neuron")] = True
    distance: Annotated[bool, about("each pixel's distance to its neuron")] = True
    neurons: Annotated[bool, about("neurons.csv")] = True
    figures: Annotated[bool, about("the figures folder")] = True
    report: Annotated[bool, about("report.html")] = True
    model: Annotated[bool, about("model.npz, from run")] = True


class ReductionConfig(Section, frozen=True):
    """`reduce` and `classify`."""

    method: Annotated[
        tuple[MethodName, ...],
        about("classify compares them; the first is the main one", min_length=1),
    ] = ("svm-dica",)
    features: Annotated[int, about("how many features to make", ge=1, le=1000)] = 10
    smooth: Annotated[bool, about("pass the features through an edge-keeping 9 x 9 filter")] = False
    label_field: Annotated[
        str | None, about("the shapes' field with the class, or the array in a .mat, .npz or HDF5")
    ] = None
    test_label_field: Annotated[
        str | None, about("the same for the test labels; null is label_field")
    ] = None
    max_labels: Annotated[
        int, about("more labelled pixels are thinned to about this", ge=100, le=10**9)
    ] = 250_000
    train_fraction: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        about("share of each class to train on, when scoring; null is 0.1, or else folds"),
    ] = None
    split: Annotated[
        Literal["auto", "random", "folds", "blocks"],
        about("auto is folds for few labels, else random; both are scored on blocks as well"),
    ] = "auto"
    folds: Annotated[int, about("k of the k-fold score", ge=2, le=1000)] = 10
    repeats: Annotated[
        Annotated[int, Meta(ge=1, le=1000)] | None,
        about("splits to average over; null is 5, and for folds 3, or 1 above 1,000 pixels"),
    ] = None
    block_size: Annotated[
        Count | None, about("pixels a side; null cuts the labelled area 9 x 9, or into 16 pixels")
    ] = None
    classifier: Annotated[
        Literal["knn", "kernel"], about("nearest neighbours, or kernel ridge regression")
    ] = "knn"
    neighbors: Annotated[int, about("k of knn", ge=1, le=1000)] = 3
    ridge: Annotated[
        Annotated[float, Meta(ge=1e-9, le=1e6)] | None,
        about("shrinks the within-class covariance; null is 0.1 for svm-dica, else 0.03"),
    ] = None
    svm_cost: Annotated[float, about("C of the SVMs, up to 1,000 pixels", gt=0, le=1000)] = 0.03
    svm_features: Annotated[int, about("at most this many come from the SVMs", ge=1, le=1000)] = 8
    fisher_weight: Annotated[
        float, about("weight of class separation beside negentropy, in DICA", ge=0, le=1e9)
    ] = 10.0
    metric_exponent: Annotated[
        float, about("a feature is scaled by its Fisher ratio to this power", ge=0, le=1)
    ] = 0.1


StepName = Literal[
    "auto", "denoise", "tic", "l2", "snv", "sqrt", "log", "savgol",
    "baseline", "continuum", "despike",
    "poisson", "keenan", "standardize", "pareto", "minmax",
]  # fmt: skip
DENOISING_STEPS = ("auto", "denoise")


class Config(Section, frozen=True):
    seed: Annotated[int, about("seed of every random choice", ge=0, le=2**63 - 1)] = 0
    input: InputConfig = InputConfig()
    peaks: PeaksConfig = PeaksConfig()
    bands: BandsConfig = BandsConfig()
    preprocess: Annotated[
        tuple[StepName, ...],
        about("steps in order; reduce and classify start from []", max_length=32),
    ] = ("auto",)
    denoise: DenoiseConfig = DenoiseConfig()
    savgol: SavgolConfig = SavgolConfig()
    baseline: BaselineConfig = BaselineConfig()
    som: SomConfig = SomConfig()
    rpm: RpmConfig = RpmConfig()
    color: ColorConfig = ColorConfig()
    output: OutputConfig = OutputConfig()
    reduction: ReductionConfig = ReductionConfig()

    @property
    def denoises(self) -> bool:
        return any(name in DENOISING_STEPS for name in self.preprocess)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(name in DENOISING_STEPS for name in self.preprocess) > 1:
            raise ConfigError("preprocess takes one auto or one denoise; auto includes denoise.")
        if "auto" in self.preprocess[:-1]:
            raise ConfigError(
                "auto must be the last step of preprocess, as it gives features and not spectra. "
                "Put the other steps first, or use denoise."
            )


# The settings, by how their keys begin, that may change when a stored model is applied.
APPLYING = (
    "input.", "output.", "bands.resample", "bands.tolerance", "bands.mass_tolerance",
    "bands.check_scale",
)  # fmt: skip


# What every archive stores, whether of a SOM or of a classifier.
PREPARATION_SECTIONS = ("seed", "peaks", "bands", "preprocess", "denoise", "savgol", "baseline")
# Without these outputs, a pass need not gather false colors and mean spectra.
PICTURE_ONLY = {"output.report": False, "output.neurons": False}
