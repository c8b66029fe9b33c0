"""What Linux says of this process: the CPUs that it may use, and the libraries that it has loaded."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_ROOT = Path("/")
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


@functools.cache
def is_intel() -> bool:
    return "GenuineIntel" in _read(_ROOT / "proc/cpuinfo")


def has_slow_denormals() -> bool:
    """AMD's processors and ARM's compute with them at nearly full speed."""
    return is_intel()


def has_loaded_mkl() -> bool:
    return "/libmkl_" in _read(_ROOT / "proc/self/maps")


def openmp_may_pin() -> bool:
    """Whether an OpenMP runtime is asked to tie threads to CPUs. It then ties the one that loads it, too."""
    return any(os.environ.get(name, "").lower() not in ("", "false") for name in _BINDING_VARIABLES)


def allowed_cpus() -> frozenset[int]:
    """The calling thread's affinity mask, as it was before OpenMP tied the thread to one of its places."""
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    mask = frozenset(os.sched_getaffinity(0))
    for runtime in openmp_runtimes() if openmp_may_pin() else ():
        # Intel's and LLVM's would answer the question by tying the thread, if they have not yet.
        if runtime.name.startswith("libgomp") or physical_cores(mask) == 1:
            if mask in (places := list(_places(runtime))):
                return mask.union(*places)
    return mask


def physical_cores(cpus: Iterable[int], root: Path = _ROOT) -> int:
    """How many cores these CPUs belong to. The hyperthreads of a core share its multipliers and caches."""
    folder = root / "sys/devices/system/cpu"
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def quota(root: Path = _ROOT) -> int | None:
    """The CPUs' worth of time that the cgroups allow, rounded up, if they set a limit."""
    return min(map(math.ceil, _quotas(root)), default=None)


def openmp_runtimes() -> list[Path]:
    """Those that are loaded. Wheels bring copies under names such as libgomp-a34b3233.so.1."""
    pattern = r" (/.*/lib(?:gomp|iomp5|omp)(?:-\w+)?\.so[.\d]*)$"
    return sorted(map(Path, set(re.findall(pattern, _read(_ROOT / "proc/self/maps"), re.MULTILINE))))


def _places(runtime: Path) -> Iterator[frozenset[int]]:
    openmp = ctypes.CDLL(str(runtime))
    for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        yield frozenset(cpus)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in CPUs, of this process's cgroup and of each one above it, in version 2 or 1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # Version 1 may list the controllers in another order than its folder's name does.
        mounts = {controllers, ",".join(sorted(controllers.split(","))), "cpu"} if controllers else {""}
        relative = Path(group.lstrip("/"))
        for folder in (Path(mount, each) for mount in mounts for each in (relative, *relative.parents)):
            words = " ".join(_read(root / "sys/fs/cgroup" / folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield int(words[0]) / int(words[1])
