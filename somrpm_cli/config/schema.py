"""Every setting, with its default, limits and meaning. `somrpm config` and the docs print this."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_SOM_SIZE = 128


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


Count = Annotated[int, Meta(ge=1, le=10**12)]
FilePath = Annotated[str, Meta(min_length=1, extra={"path": True})]
Rigidity = Annotated[float, Meta(ge=-1, le=10)]


class InputConfig(Section, frozen=True):
    """How to read one cube. `apply` never inherits these from the model."""

    variable: Annotated[
        str | None, Meta(description="which array of a .mat, .npz or HDF5 file")
    ] = None
    axes: Annotated[
        str | None,
        Meta(description="order of a bare array, such as byx; else yxb, or yxzb for 4-D"),
    ] = None
    shape: Annotated[
        tuple[Count, Count] | None, Meta(description="[rows, cols], to fold a 2-D table of spectra")
    ] = None
    order: Annotated[
        Literal["C", "F"] | None, Meta(description="of that folding: F for a MATLAB file, else C")
    ] = None
    wavelengths: Annotated[
        str | None,
        Meta(
            description="a variable or a text file with the spectral axis",
            extra={"path": "if it exists"},
        ),
    ] = None
    unit: Annotated[str | None, Meta(description="of that axis, such as nm, um, 1/cm or m/z")] = (
        None
    )
    nodata: Annotated[
        float | bool | None,
        Meta(description="overrides the file's; false keeps every finite value"),
    ] = None
    keep_mask: Annotated[
        FilePath | None, Meta(description="use only the pixels where this raster is not 0")
    ] = None
    drop_mask: Annotated[
        FilePath | None, Meta(description="use all but the pixels where this raster is not 0")
    ] = None
    dark: Annotated[
        FilePath | None,
        Meta(description="dark capture: a full frame, a few scan lines or one spectrum"),
    ] = None
    white: Annotated[
        FilePath | None,
        Meta(description="white capture, likewise: pixels become (x - dark) / (white - dark)"),
    ] = None
    bin: Annotated[int, Meta(ge=1, le=1000, description="average k x k pixels")] = 1
    mass_bin_width: Annotated[
        float, Meta(ge=1e-6, le=1e5, description="processed imzML: width of a mass bin")
    ] = 20.0
    mass_bin_unit: Annotated[Literal["ppm", "Da"], Meta(description="unit of that width")] = "ppm"
    mass_bins: Annotated[
        int, Meta(ge=1, le=1_000_000, description="how many of the strongest mass bins to keep")
    ] = 2000


class BandsConfig(Section, frozen=True):
    """Which bands to leave out, and how `apply` matches a cube to the model."""

    exclude: Annotated[
        tuple[int | str, ...],
        Meta(description="numbers from 1, as ENVI and GDAL count: [104-108, 220]"),
    ] = ()
    exclude_ranges: Annotated[
        tuple[tuple[float, float], ...],
        Meta(description="on the spectral axis (nm for wavelengths): [[1340, 1450]]"),
    ] = ()
    drop_noisy: Annotated[
        bool,
        Meta(
            description="drop bands of low signal to noise; a rare ion's image looks like noise too"
        ),
    ] = False
    min_snr: Annotated[
        float,
        Meta(
            gt=0,
            le=1000,
            description="the least ratio of signal to noise variance that drop_noisy keeps",
        ),
    ] = 1.0
    resample: Annotated[
        bool, Meta(description="let apply resample another sensor's bands (never m/z)")
    ] = False
    tolerance: Annotated[
        float,
        Meta(ge=0, le=0.5, description="bands match within this share of the gap to the next band"),
    ] = 0.25
    mass_tolerance: Annotated[
        float, Meta(ge=0, le=1e5, description="masses must also match within this many ppm")
    ] = 200.0
    check_scale: Annotated[
        bool, Meta(description="refuse a cube that is plainly on another scale than the model's")
    ] = True


class SavgolConfig(Section, frozen=True):
    """The `savgol` step. It never reaches across a gap left by dropped bands."""

    window: Annotated[int, Meta(ge=3, le=1001, description="bands in the window; odd")] = 7
    order: Annotated[int, Meta(ge=0, le=10, description="of the polynomial")] = 2
    derivative: Annotated[
        int, Meta(ge=0, le=10, description="0 smooths; 1 or 2 differentiate, per band")
    ] = 0

    def __post_init__(self) -> None:
        if self.window % 2 == 0 or not self.derivative <= self.order < self.window:
            raise ValueError("window must be odd, with derivative <= order < window")


Decay = Literal["cosine", "linear"]


class SomConfig(Section, frozen=True):
    """The self-organizing map."""

    size: Annotated[
        int, Meta(ge=2, le=MAX_SOM_SIZE, description="neurons a side; even on a hexagonal grid")
    ] = 16
    epochs: Annotated[int, Meta(ge=1, le=1_000_000, description="passes over the pixels")] = 100
    topology: Annotated[
        Literal["hexagonal", "square"], Meta(description="of the toroidal grid")
    ] = "hexagonal"
    training: Annotated[
        Literal["batch", "online"], Meta(description="online is sequential, and far slower")
    ] = "batch"
    neighborhood: Annotated[
        Literal["gaussian", "triangle"], Meta(description="how a neuron's pull fades over the grid")
    ] = "gaussian"
    sigma_max: Annotated[
        float, Meta(ge=1e-6, le=10, description="first radius, as a fraction of size")
    ] = 0.2
    sigma_min: Annotated[
        float, Meta(ge=1e-6, le=10, description="last radius, as a fraction of size")
    ] = 0.05
    sigma_decay: Annotated[Decay, Meta(description="from the first radius to the last")] = "cosine"
    lr_max: Annotated[float, Meta(gt=0, le=1, description="first learning rate; online only")] = 0.5
    lr_min: Annotated[float, Meta(ge=0, le=1, description="last learning rate; online only")] = 0.01
    lr_decay: Annotated[Decay, Meta(description="from the first rate to the last")] = "cosine"
    shuffle: Annotated[
        bool, Meta(description="visit pixels in a new order each epoch; online only")
    ] = True
    init: Annotated[Literal["pca", "random"], Meta(description="the start")] = "pca"
    init_weights: Annotated[
        FilePath | None,
        Meta(description="a start of your own: .npy, neurons x used bands, in preprocessed units"),
    ] = None
    max_pixels: Annotated[
        Count | None, Meta(description="train on a seeded sample; null is every pixel")
    ] = None

    def __post_init__(self) -> None:
        if self.topology == "hexagonal" and self.size % 2:
            raise ValueError(
                f"a hexagonal torus needs an even som.size, not {self.size}; "
                f"use {self.size + 1}, or som.topology=square"
            )
        for name in ("sigma", "lr"):
            if getattr(self, f"{name}_min") > getattr(self, f"{name}_max"):
                raise ValueError(f"som.{name}_min must not exceed som.{name}_max")


class RpmConfig(Section, frozen=True):
    """The relational perspective map, which spreads the neurons over a torus."""

    rigidity: Annotated[
        Rigidity | Annotated[tuple[Rigidity, ...], Meta(min_length=1, max_length=32)],
        Meta(description="-0.5 to 1 work well; a list gives a palette each, the main one first"),
    ] = 0.0
    metric: Annotated[str, Meta(description="between neurons: any of scipy's pdist")] = "euclidean"
    flat_stage: Annotated[bool, Meta(description="relax on a flat torus first")] = True
    flat_rate: Annotated[float, Meta(gt=0, le=10, description="step size of the flat stage")] = 0.5
    flat_patience: Annotated[
        Count, Meta(description="iterations with no new lowest energy that end it")
    ] = 10
    ring_rate: Annotated[float, Meta(gt=0, le=10, description="step size of the ring stage")] = 0.01
    ring_patience: Annotated[
        Count, Meta(description="iterations with no new lowest energy that end it")
    ] = 50
    rate_decay: Annotated[
        float, Meta(gt=0, le=1, description="factor on the step size at each iteration")
    ] = 0.9999
    max_iterations: Annotated[int, Meta(ge=1, le=1_000_000, description="of each stage")] = 10_000
    rotations: Annotated[
        int,
        Meta(
            ge=1,
            le=360,
            description="shifts of v tried between the stages, each with u and v swapped or not",
        ),
    ] = 10

    @property
    def rigidities(self) -> tuple[float, ...]:
        listed = self.rigidity if isinstance(self.rigidity, tuple) else (self.rigidity,)
        return tuple(dict.fromkeys(listed))


PaletteName = Literal["torus", "rgb", "solid", "colorblind"]


class ColorConfig(Section, frozen=True):
    """The neurons' colours."""

    palette: Annotated[
        PaletteName, Meta(description="torus is the published look; solid keeps true distances")
    ] = "torus"
    exponent: Annotated[
        float,
        Meta(
            gt=0,
            le=4,
            description="on distances, for solid and colorblind; below 1 favours fine differences",
        ),
    ] = 1.0
    shading: Annotated[bool, Meta(description="vary the colour within a neuron")] = False


class OutputConfig(Section, frozen=True):
    """What to write, besides metrics.json. A model does not store these."""

    format: Annotated[Literal["geotiff", "envi"], Meta(description="of the rasters")] = "geotiff"
    png: Annotated[bool, Meta(description="similarity.png, and one for each further rigidity")] = (
        True
    )
    similarity: Annotated[bool, Meta(description="the picture as a raster")] = True
    bmu: Annotated[bool, Meta(description="each pixel's neuron")] = True
    distance: Annotated[bool, Meta(description="each pixel's distance to its neuron")] = True
    neurons: Annotated[bool, Meta(description="neurons.csv")] = True
    figures: Annotated[bool, Meta(description="the figures folder")] = True
    report: Annotated[bool, Meta(description="report.html")] = True
    model: Annotated[bool, Meta(description="model.npz, from run")] = True


MethodName = Literal["pca", "ica", "mnf", "lda", "dica", "svm-dica"]


class ReductionConfig(Section, frozen=True):
    """`reduce` and `classify`."""

    method: Annotated[
        tuple[MethodName, ...],
        Meta(min_length=1, description="classify compares them; the first is the main one"),
    ] = ("svm-dica",)
    features: Annotated[int, Meta(ge=1, le=1000, description="how many to make")] = 10
    smooth: Annotated[
        bool, Meta(description="pass the features through an edge-keeping 9 x 9 filter")
    ] = False
    label_field: Annotated[
        str | None,
        Meta(description="the labels' GeoJSON property, or their array in a .mat, .npz or HDF5"),
    ] = None
    test_label_field: Annotated[
        str | None, Meta(description="the same for the test labels; null is label_field")
    ] = None
    max_labels: Annotated[
        int, Meta(ge=100, le=10**9, description="more labelled pixels are thinned to about this")
    ] = 250_000
    train_fraction: Annotated[
        float, Meta(gt=0, lt=1, description="share of each class to train on, when scoring")
    ] = 0.1
    split: Annotated[
        Literal["random", "blocks"], Meta(description="random is scored on blocks as well")
    ] = "random"
    repeats: Annotated[int, Meta(ge=1, le=1000, description="splits to average over")] = 5
    block_size: Annotated[
        Count | None,
        Meta(description="pixels a side; null cuts the labelled area 9 x 9, or into 16 pixels"),
    ] = None
    neighbors: Annotated[int, Meta(ge=1, le=1000, description="k of the classifier")] = 3
    ridge: Annotated[
        Annotated[float, Meta(ge=1e-9, le=1e6)] | None,
        Meta(
            description="shrinks the within-class covariance; null is 0.1 for svm-dica, else 0.03"
        ),
    ] = None
    svm_cost: Annotated[
        float, Meta(gt=0, le=1000, description="C of the SVMs, up to 1,000 pixels")
    ] = 0.03
    svm_features: Annotated[
        int, Meta(ge=1, le=1000, description="at most this many come from the SVMs")
    ] = 8
    fisher_weight: Annotated[
        float, Meta(ge=0, le=1e9, description="of class separation beside negentropy, in DICA")
    ] = 10.0
    metric_exponent: Annotated[
        float, Meta(ge=0, le=1, description="a feature is scaled by its Fisher ratio to this power")
    ] = 0.1


StepName = Literal[
    "tic", "l2", "snv", "sqrt", "log", "savgol",
    "poisson", "keenan", "standardize", "pareto", "minmax",
]  # fmt: skip


class Config(Section, frozen=True):
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="of every random choice")] = 0
    input: InputConfig = InputConfig()
    bands: BandsConfig = BandsConfig()
    preprocess: Annotated[
        tuple[StepName, ...], Meta(max_length=32, description="steps in order, such as [tic, sqrt]")
    ] = ()
    savgol: SavgolConfig = SavgolConfig()
    som: SomConfig = SomConfig()
    rpm: RpmConfig = RpmConfig()
    color: ColorConfig = ColorConfig()
    output: OutputConfig = OutputConfig()
    reduction: ReductionConfig = ReductionConfig()
