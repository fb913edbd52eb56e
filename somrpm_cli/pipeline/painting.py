"""From a freshly trained SOM to pictures of its scene, in one set of colours or in many."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from somrpm_cli.config.schema import Config
from somrpm_cli.errors import SomrpmError
from somrpm_cli.model import Model
from somrpm_cli.pipeline.canvas import Canvas
from somrpm_cli.pipeline.colouring import coloured, laid_out
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.measuring import canvas_for, measure
from somrpm_cli.pipeline.training import Trained
from somrpm_cli.rpm.layout import Layout
from somrpm_cli.scene_map import SceneMap
from somrpm_cli.shards.corpus import Corpus
from somrpm_cli.som.search.rows import Allocate
from somrpm_cli.threads import map_in_order


class Painter:
    """Maps the scene once. Shading needs the colours, which need the hits: it takes a new pass."""

    def __init__(
        self,
        jobs: Sequence[Job],
        trained: Trained,
        corpus: Corpus,
        allocate: Allocate,
        threads: int,
    ) -> None:
        """`jobs` are all that will be painted. They differ only in `rpm` and `color`."""
        self._trained, self._corpus, self._threads = trained, corpus, threads
        self._canvas, config = None, jobs[0].config
        if not all(job.config.color.shading for job in jobs):
            self._canvas = Canvas(
                corpus.scenes[0], trained.preparation, trained.weights, None,
                config.output, config.seed, allocate,
            )  # fmt: skip
        self._census = trained.mapper.map(corpus, self._canvas)
        self._som = trained.som(self._census)
        jobs[0].stopwatch.lap(render=1)
        distinct = {job.config.rpm: job.config for job in jobs}
        # One layout takes one thread, so several are made side by side.
        outer, inner = (threads, 1) if len(distinct) > 1 else (1, threads)
        layouts = map_in_order(partial(self._lay_out, inner), distinct.values(), outer)
        self._layouts = dict(zip(distinct, layouts, strict=True))

    def _lay_out(self, threads: int, config: Config) -> tuple[Layout, ...] | None:
        with suppress(SomrpmError):  # `paint` meets it again, and fails for this job alone
            return laid_out(config, self._som, threads)
        return None

    def paint(self, job: Job, allocate: Allocate) -> tuple[Model, SceneMap, dict[str, Any]]:
        config, trained, canvas = job.config, self._trained, self._canvas
        layouts = self._layouts[config.rpm]
        model = coloured(config, trained.preparation, self._som, self._threads, layouts)
        job.stopwatch.lap(rpm=1)
        if config.color.shading:
            canvas = canvas_for(job, self._corpus.scenes[0], model, allocate)
            trained.mapper.map(self._corpus, canvas)
        assert canvas is not None
        return model, *measure(job, model, canvas, self._census)
