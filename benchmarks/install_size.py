"""What each dependency costs on disk, in the environment that runs this.

    python3 -m venv /tmp/fresh && /tmp/fresh/bin/pip install -c requirements.lock .
    /tmp/fresh/bin/python -m benchmarks.install_size [EXTRA...]

A dependency's cost is what would go with it: its own files, and those of the packages that nothing else needs.
"""

import functools
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_MB = 1e6
_SMALLEST_NAMED_MB = 5


@functools.cache
def megabytes(name: str) -> float:
    files = (Path(str(file.locate())) for file in metadata.files(name) or ())
    return sum(file.stat().st_size for file in files) / _MB


def requirements(name: str, extras: Iterable[str] = ()) -> list[Requirement]:
    listed = map(Requirement, metadata.requires(name) or ())
    return [one for one in listed if not one.marker or any(one.marker.evaluate({"extra": e}) for e in ("", *extras))]


def installed_for(wanted: Iterable[Requirement]) -> set[str]:
    seen, waiting = set[Requirement](), list(wanted)
    while waiting:
        if (one := waiting.pop()) not in seen:
            seen.add(one)
            waiting += requirements(one.name, one.extras)
    return {canonicalize_name(one.name) for one in seen}


def main() -> None:
    direct = requirements("gleason-jax", sys.argv[1:])
    everything = installed_for(direct)
    print(f"{len(everything) + 1} packages, {sum(map(megabytes, {*everything, 'gleason-jax'})):,.0f} MB\n")
    print("| Dependency | Own MB | MB that would go with it | Of that |\n|---|---|---|---|")
    alone = {one.name: everything - installed_for(other for other in direct if other is not one) for one in direct}
    for name in sorted(alone, key=lambda name: -max(megabytes(name), sum(map(megabytes, alone[name])))):
        large = [one for one in sorted(alone[name] - {name}, key=megabytes) if megabytes(one) >= _SMALLEST_NAMED_MB]
        parts = ", ".join(f"{one} {megabytes(one):.0f}" for one in reversed(large))
        print(f"| {name} | {megabytes(name):.0f} | {sum(map(megabytes, alone[name])):.0f} | {parts} |")


if __name__ == "__main__":
    main()
