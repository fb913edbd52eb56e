"""Each error gives one message and its exit code, and the last good outputs stay whole."""

import os
import signal
import subprocess
from functools import partial

import cubes
import numpy as np
import pytest

from somrpm._runtime import limits as runtime
from somrpm_cli.outputs import checkpoint

LONG = cubes.DEFAULT | {"som.epochs": 3000, "som.size": 8}


def truncated(folder):
    path = cubes.saved_envi(folder, cubes.materials(), "cut")
    os.truncate(folder / "cut.img", 5000)
    return [path]


def cube_of(values, settings=None, *options):
    return lambda folder: [cubes.saved(folder, values), *cubes.sets(settings or {}), *options]


def with_array(key, values):
    return lambda folder: cube_of(cubes.materials(), {key: cubes.saved(folder, values, "x.npy")})(
        folder
    )


FAULTS = {
    "missing file": (lambda folder: [folder / "absent.hdr"], 3, "absent.hdr"),
    "truncated file": (truncated, 3, "truncated"),
    "misspelt key": (cube_of(cubes.materials(), {"som.sise": 8}), 2, "som.size"),
    "odd hexagonal size": (cube_of(cubes.materials(), {"som.size": 7}), 2, "even"),
    "unknown metric": (cube_of(cubes.materials(), {"rpm.metric": "nearness"}), 2, "nearness"),
    "unknown preset": (cube_of(cubes.materials(), {}, "-c", "airborn"), 2, "airborne"),
    "band 0": (cube_of(cubes.materials(), {"bands.exclude": [0]}), 2, "from 1 to 24"),
    "all bands excluded": (cube_of(cubes.materials(), {"bands.exclude": "1-24"}), 2, "no band"),
    "no valid pixel": (cube_of(np.full((5, 5, 6), np.nan)), 3, "no valid pixel"),
    "one pixel": (cube_of(cubes.materials(1, 1)), 3, "only one valid pixel"),
    "identical pixels": (cube_of(np.tile(np.arange(6), (5, 5, 1))), 3, "identical"),
    "identical after tic": (
        cube_of(cubes.materials(bands=1), {"preprocess": "tic"}),
        3,
        "identical",
    ),
    "only brightness differs": (
        cube_of(cubes.materials(bands=1) * cubes.materials(1, 1), {"preprocess": "tic"}),
        3,
        "identical",
    ),
    "beyond float32": (cube_of(cubes.materials().astype(float) * 1e60), 3, "too large"),
    "integers read as floats": (cube_of(cubes.materials().astype("i4").view("f4")), 3, "data type"),
    "noise below float32": (
        cube_of(cubes.materials() * np.float32(1e-39), {"preprocess": "auto"}),
        3,
        "too small",
    ),
    "mask of another size": (with_array("input.keep_mask", np.ones((40, 30))), 3, "40 x 30"),
    "mask of nothing": (with_array("input.keep_mask", np.zeros((30, 40))), 3, "masks"),
    "reference of other bands": (with_array("input.white", np.ones(23)), 3, "23 bands"),
    "start of another shape": (with_array("som.init_weights", np.ones((9, 24))), 3, "(36, 24)"),
    "online on a card": (
        cube_of(cubes.materials(), {"som.training": "online"}, "--device", "cuda"),
        2,
        "sequential",
    ),
    "too little memory": (cube_of(cubes.materials(), {}, "--memory", "100M"), 4, "at least"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_earlier_outputs(run, somrpm, tmp_path, pipeline, fault):
    arguments, code, words = FAULTS[fault]
    if pipeline is cubes.DEFAULT and fault == "start of another shape":
        words = "(36, 5)"  # brightness, three directions between four spectra, and unusualness
    folder = run(cubes.materials())
    before = cubes.contents(folder)
    result = somrpm("run", "-o", folder, "-q", *cubes.small(pipeline), *arguments(tmp_path))
    assert result.exit_code == code
    assert words in result.stderr and result.stderr.count("\n") == 1 and not result.stdout
    assert cubes.contents(folder) == before


def test_an_unwritable_folder_is_found_before_training(somrpm, sample, tmp_path):
    (tmp_path / "file").touch()
    for command in ("run", "train"):
        result = somrpm(command, sample, "-o", tmp_path / "file/out")
        assert result.exit_code == 4 and "Training" not in result.stderr


def test_no_input_is_replaced(run, somrpm, tmp_path):
    cube = cubes.saved_envi(tmp_path, cubes.materials(), "bmu")
    folder, axis = run(cube), tmp_path / "axis.txt"
    np.savetxt(axis, 400 + np.arange(24))
    before = cubes.contents(tmp_path)
    for arguments in (
        ["train", cube, "-o", axis, "--set", f"input.wavelengths={axis}"],
        ["train", cube, "-o", tmp_path / "bmu.img"],
        ["train", cube, "-o", cube],
        ["run", cube, "-o", tmp_path, "--set", "output.format=envi"],
        ["run", cube, "-o", folder, "--set", f"input.keep_mask={folder / 'bmu.tif'}"],
        ["recolor", folder / "model.npz", "-o", folder / "model.npz"],
    ):
        result = somrpm(*arguments)
        assert result.exit_code == 2 and "input" in result.stderr
    assert cubes.contents(tmp_path) == before


def test_a_second_run_leaves_no_stale_output_and_no_file_of_the_users_touched(
    run, somrpm, tmp_path
):
    cube = cubes.saved(tmp_path, cubes.materials())
    folder = run(cube, {"rpm.rigidity": [0, 1], "output.figures": True})
    (folder / "notes.txt").write_text("mine")
    model = (folder / "model.npz").read_bytes()
    somrpm("run", cube, "-o", folder, *cubes.small({"rpm.rigidity": [0, 1], "output.bmu": False}))
    somrpm("apply", folder / "model.npz", cube, "-o", folder, *cubes.small({"output.png": False}))
    left = {name for name in cubes.contents(folder) if not name.startswith(".")}
    rasters = {"bmu.tif", "distance.tif", "similarity.tif"}
    assert left == {"notes.txt", "model.npz", "metrics.json", "neurons.csv"} | rasters
    assert (folder / "model.npz").read_bytes() == model


@pytest.mark.posix
def test_a_full_disk(run, tmp_path):
    import resource

    cube = cubes.saved(tmp_path, cubes.materials(90, 90))
    folder = run(cube)
    before = cubes.contents(folder)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = cubes.process("run", cube, "-o", folder, "-q", *cubes.small(), preexec_fn=limit)
    assert result.returncode == 4 and result.stderr.count("\n") == 1, result.stderr
    assert cubes.contents(folder) == before


def start_training(cube, folder, settings):
    """Return a job that is in the middle of its epochs."""
    arguments = cubes.command("run", cube, "-o", folder, "-v", *cubes.small(settings))
    hear = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    job = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=hear)
    assert any(line.startswith("epoch 8: done") for line in job.stderr)
    return job


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SIGTERM", LONG),
        pytest.param("SIGINT", LONG, marks=pytest.mark.stress),
        pytest.param("SIGHUP", LONG | cubes.PUBLISHED, marks=pytest.mark.stress),
    ],
)
@pytest.mark.posix
def test_a_stopped_job_resumes_to_the_same_bytes(run, somrpm, tmp_path, name, settings):
    number = signal.Signals[name]
    cube = cubes.saved(tmp_path, cubes.materials())
    folder = run(cube)
    before = cubes.contents(folder)
    with start_training(cube, folder, settings) as job:
        job.send_signal(number)
        assert job.wait() == 128 + number and "Traceback" not in job.stderr.read()
    after = cubes.contents(folder)
    assert after.pop(".somrpm-checkpoint.npz") and after == before
    assert (
        "Resuming after epoch" in somrpm("run", cube, "-o", folder, *cubes.small(settings)).stderr
    )
    assert (folder / "model.npz").read_bytes() == (run(cube, settings) / "model.npz").read_bytes()
    assert cubes.contents(folder).keys() == before.keys()


@pytest.mark.parametrize("training", ["batch", "online"])
@pytest.mark.parametrize(
    "change", ["nothing", "a setting", "the denoising", "a pixel", "the checkpoint"]
)
@pytest.mark.stress
def test_only_a_checkpoint_of_the_same_job_is_used(
    somrpm, tmp_path, monkeypatch, pipeline, training, change
):
    values, settings = cubes.materials(), pipeline | {"som.training": training}
    cube, model = cubes.saved(tmp_path, values), tmp_path / "out/model.npz"
    update = checkpoint.CheckpointFile.update

    def die_after_four_epochs(self, progress):
        update(self, progress)
        if len(progress().errors) == 4:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "SAVE_EVERY_SECONDS", -1)
        patch.setattr(checkpoint.CheckpointFile, "update", die_after_four_epochs)
        assert somrpm("train", cube, "-o", model, *cubes.small(settings)).exit_code == 4
    (saved,) = model.parent.iterdir()
    if change == "a setting":
        settings["som.sigma_min"] = 0.06
    elif change == "the denoising":
        settings |= {"preprocess": ["auto"], "denoise.radius": 1}
    elif change == "a pixel":
        values[3, 4, 5] += 1
        cubes.saved(tmp_path, values)
    elif change == "the checkpoint":
        os.truncate(saved, 900)
    result = somrpm("train", cube, "-o", model, *cubes.small(settings))
    assert ("Resuming after epoch 4" in result.stderr) == (change == "nothing")
    somrpm("train", cube, "-o", tmp_path / "unbroken.npz", *cubes.small(settings))
    assert cubes.contents(model.parent) == {"model.npz": (tmp_path / "unbroken.npz").read_bytes()}


@pytest.mark.posix
def test_a_second_job_is_refused_but_a_killed_one_blocks_nobody(somrpm, tmp_path):
    cube, folder = cubes.saved(tmp_path, cubes.materials()), tmp_path / "out"
    with start_training(cube, folder, {"som.epochs": 10**6}) as job:
        refused = somrpm("run", cube, "-o", folder, *cubes.small())
        job.kill()
    assert refused.exit_code == 4 and "another somrpm job" in refused.stderr
    assert somrpm("run", cube, "-o", folder, *cubes.small()).exit_code == 0
    assert not [path for path in folder.iterdir() if path.is_dir()]


def test_paths_may_hold_spaces_and_any_unicode(somrpm, tmp_path):
    cube, folder = (
        cubes.saved(tmp_path, cubes.materials(), "Blüte 葉 $x^{.npy"),
        tmp_path / "aus {é} 葉",
    )
    assert somrpm("run", cube, "-o", folder, "--set", "som.size=4").exit_code == 0
    assert cubes.metrics(folder)["cube"]["path"] == str(cube)


@pytest.mark.parametrize(
    ("own", "files", "environment", "threads", "mebibytes"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": 600 << 20,
            },
            {},
            3,
            600,
        ),
        (
            "4:cpu,cpuacct:/a\n3:memory:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": 500000,
                "cpu,cpuacct/a/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 70 << 20,
            },
            {},
            5,
            70,
        ),
        ("", {}, {"SLURM_CPUS_PER_TASK": "6", "SLURM_MEM_PER_CPU": "10"}, 6, 60),
        (
            "",
            {},
            {"OMP_NUM_THREADS": "4,2", "SLURM_CPUS_PER_TASK": "x", "SLURM_MEM_PER_NODE": "90"},
            4,
            90,
        ),
        ("", {}, {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "10"}, 8, 80),
        ("", {}, {"SLURM_JOB_CPUS_PER_NODE": "12(x2),4", "SLURM_MEM_PER_CPU": "10M"}, 12, 120),
        ("", {}, {"SLURM_MEM_PER_CPU": "10"}, 16, 160),
        ("", {}, {"SLURM_MEM_PER_GPU": "50", "SLURM_GPUS_ON_NODE": "2"}, 16, 100),
        (
            "",
            {},
            {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "10"}
            | {"SLURM_STEP_TASKS_PER_NODE": "2(x2),4", "SLURM_NODEID": "2"},
            2,
            20,
        ),
        ("", {}, {"OMP_NUM_THREADS": "64", "SLURM_MEM_PER_NODE": "9"}, 16, 9),
    ],
)
def test_defaults_follow_what_the_job_was_given(
    tmp_path, monkeypatch, own, files, environment, threads, mebibytes
):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(runtime, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(runtime, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setattr(os, "environ", environment)
    assert (runtime.default_threads(), runtime.default_memory()) == (threads, mebibytes << 20)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_lost_log_loses_nothing_but_lost_data_is_an_error(tmp_path):
    arguments = "run", cubes.saved(tmp_path, cubes.materials()), "-o", tmp_path / "{stem}"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert subprocess.call(cubes.command(*arguments, *cubes.small()), stderr=full) == 0
        assert subprocess.call(cubes.command("config"), stdout=full, stderr=full) == 4
    assert cubes.metrics(tmp_path / "cube")["pixels"]["valid"] == 1200


@pytest.mark.posix
def test_a_piped_configuration_is_read_once(tmp_path):
    path = cubes.saved(tmp_path, cubes.materials())
    result = cubes.process(
        "info", path, "--stats", "--json", "-c", "/dev/stdin", input="input: {bin: 2}"
    )
    assert '"valid_pixels": 300' in result.stdout
