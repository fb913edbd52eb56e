"""From a freshly trained SOM to pictures of its scene, in one set of colours or in many."""

from typing import Any

from somrpm_cli.config.schema import Config
from somrpm_cli.model import Model
from somrpm_cli.pipeline.canvas import Canvas
from somrpm_cli.pipeline.colouring import coloured
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.publishing import canvas_for, measure
from somrpm_cli.pipeline.training import Trained
from somrpm_cli.rpm.layout import Layout
from somrpm_cli.scene_map import SceneMap
from somrpm_cli.shards.corpus import Corpus
from somrpm_cli.som.search.rows import Allocate


class Painter:
    """Maps the scene once. Shading needs the colours, which need the hits: it takes a new pass."""

    def __init__(
        self, config: Config, trained: Trained, corpus: Corpus, allocate: Allocate, unshaded: bool
    ) -> None:
        """`unshaded` says whether any picture will be without shading."""
        self._trained, self._corpus = trained, corpus
        self._canvas = None
        if unshaded:
            self._canvas = Canvas(
                corpus.scenes[0], trained.preparation, trained.weights, None,
                config.output, config.seed, allocate,
            )  # fmt: skip
        self._census = trained.mapper.map(corpus, self._canvas)
        self._som = trained.som(self._census)
        self._layouts: dict[object, tuple[Layout, ...]] = {}

    def paint(
        self, job: Job, allocate: Allocate, threads: int
    ) -> tuple[Model, SceneMap, dict[str, Any]]:
        config, trained, canvas = job.config, self._trained, self._canvas
        job.stopwatch.lap(render=1)
        known = self._layouts.get(config.rpm)
        model = coloured(config, trained.preparation, self._som, threads, known)
        self._layouts[config.rpm] = model.layouts
        job.stopwatch.lap(rpm=1)
        if config.color.shading:
            canvas = canvas_for(job, self._corpus.scenes[0], model, allocate)
            trained.mapper.map(self._corpus, canvas)
        assert canvas is not None
        return model, *measure(job, model, canvas, self._census)
