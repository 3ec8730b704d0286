"""A cohort by URL against the same cohort from disk, with the starter. The slides are synthetic.

    python -m benchmarks.remote            # in one warm process; about a minute on two cores
    python -m benchmarks.remote --cold     # the whole command each time

The servers are on loopback, in a process of their own, and wait before each answer. They share the cores with grading,
and moto takes many times the CPU of a plain file server, so S3's client is timed against both.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path

import typer

from benchmarks import servers


def _serve(folder: Path, latency: float, pipe: Connection) -> None:
    """Sends the two addresses, and then for each message what was served since the last."""
    moto = servers.S3()
    for path in (folder / servers.BUCKET).iterdir():
        moto.put(path.name, path.read_bytes())
    slow = (servers.delayed(application, latency) for application in (servers.files(folder), moto))
    with servers.serving(next(slow)) as plain, servers.serving(next(slow)) as s3:
        pipe.send((plain.address, s3.address))
        before = time.process_time()
        while pipe.recv():
            seconds, before = time.process_time() - before, time.process_time()
            pipe.send((len(plain.log) + len(s3.log), plain.sent_bytes + s3.sent_bytes, seconds))
            plain.log.clear()
            s3.log.clear()


def main(slides: int = 24, latency_ms: float = 30, rounds: int = 2, cold: bool = False, area_mm2: float = 0) -> None:
    os.environ |= servers.settings()
    from benchmarks.biopsies import generate_biopsies
    from benchmarks.machine import show
    from gleason_jax import Grader, load_results
    from gleason_jax.common.locations import Url, locate
    from gleason_jax.common.remote.file import forget
    from gleason_jax.slides.synthetic import STANDARD_AREA_MM2

    grader = Grader()

    def grade(inputs: list[str], out: Path) -> tuple[float, list]:
        for url in map(locate, inputs):
            # Nothing that an earlier round has fetched may serve.
            if isinstance(url, Url):
                forget(url)
        started = time.perf_counter()
        if cold:
            command = [sys.executable, "-m", "gleason_jax", "grade", *inputs, "--out", str(out)]
            subprocess.run(command, check=True, capture_output=True)
        else:
            grader.grade(inputs, out)
        seconds = time.perf_counter() - started
        return seconds, [(one.status, one.grade, one.tissue_mm2, one.fingerprint) for one in load_results(out).slides]

    with tempfile.TemporaryDirectory() as name:
        scratch, (pipe, far_end) = Path(name), multiprocessing.Pipe()
        paths = generate_biopsies(scratch / servers.BUCKET, slides, area_mm2 or STANDARD_AREA_MM2)
        arguments = scratch, latency_ms / 1000, far_end
        multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True).start()
        plain, moto = pipe.recv()
        in_bucket = [f"s3://{servers.BUCKET}/{path.name}" for path in paths]
        ways = {
            "disk": (plain, list(map(str, paths))),
            "http": (plain, [f"{plain}/{servers.BUCKET}/{path.name}" for path in paths]),
            "s3_from_file_server": (plain, in_bucket),
            "s3_from_moto": (moto, in_bucket),
        }
        times, grades, served = defaultdict[str, list[float]](list), {}, {}
        # The first round, on a few slides, compiles and starts the readers.
        for number in range(rounds + 1):
            for way, (address, inputs) in ways.items():
                os.environ["AWS_ENDPOINT_URL"] = address
                seconds, grades[way] = grade(inputs if number else inputs[:8], scratch / f"{way}-{number}")
                times[way] += [seconds] * bool(number)
                pipe.send(True)
                served[way] = pipe.recv()
        pipe.send(False)
        size = sum(path.stat().st_size for path in paths)
    figures = {
        way: {
            "seconds": statistics.median(times[way]),
            "ratio_to_disk": statistics.median(times[way]) / statistics.median(times["disk"]),
            "same_grades": grades[way] == grades["disk"] and all(status == "graded" for status, *_ in grades[way]),
            "requests_a_slide": requests / slides,
            "share_of_bytes": sent / size,
            "server_cpu_seconds": cpu_seconds,
        }
        for way, (requests, sent, cpu_seconds) in served.items()
    }
    show({"slides": slides, "mb_a_slide": size / slides / 1e6, "latency_ms": latency_ms, "cold": cold, **figures})


if __name__ == "__main__":
    typer.run(main)
