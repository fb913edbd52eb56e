"""Real `dask scheduler` and `dask worker` processes on loopback."""

import json
import os
import subprocess
import sys
import time

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


class Cluster:
    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", []
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"
        )
        until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            self.kill(process)

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(
                [*command, "--scheduler-file", self.file],
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)} | environment,
                stdout=stream,
                stderr=stream,
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_worker(self, threads=1, memory="2GiB", **environment):
        options = ["--nthreads", str(threads), "--memory-limit", memory]
        options += ["--dashboard-address", "127.0.0.1:0", "--no-nanny"]
        return self._start("worker", *options, **environment)

    def add_workers(self, *threads, **options):
        workers = [self.start_worker(count, **options) for count in threads]
        until(lambda: all("Registered to" in worker.log.read_text() for worker in workers))
        return workers

    @staticmethod
    def kill(process):
        process.kill()
        process.wait()
