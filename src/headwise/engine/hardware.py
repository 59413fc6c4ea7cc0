"""What the machine has, and the device, precision and threads that follow from it."""

import ctypes
import functools
import hashlib
import math
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from headwise.errors import HeadwiseError
from headwise.files import cache_folder

MOST_THREADS = 1024
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    """Where a model runs. `precision` is that of the matrix products; in training, weights stay in fp32."""

    device: torch.device
    precision: str
    threads: int
    notice: str | None = None  # why the precision is not what the user would expect

    def autocast(self) -> AbstractContextManager[object]:
        half = HALF_TYPES.get(self.precision)
        return torch.autocast(self.device.type, half, enabled=half is not None)

    @property
    def inference_device(self) -> str:
        """Where a run validates and translates. Apple's GPU only trains."""
        return "cpu" if self.device.type == "mps" else str(self.device)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        if self.device.type == "mps":
            return f"Apple's GPU, {self.precision}"
        vectors = torch.backends.cpu.get_cpu_capability()
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{processor_name()} ({vectors}), {threads}, {self.precision}"


def choose_runtime(device: str, precision: str, threads: int | None, *, training: bool) -> Runtime:
    """Resolve "auto" choices, and set PyTorch's thread count and attention kernels for the process."""
    chosen = _choose_device(device)
    precision = _choose_precision(precision, chosen, training)
    if threads is None:
        threads = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if not 1 <= threads <= MOST_THREADS:
        raise HeadwiseError(f"--threads must be at least 1 and at most {MOST_THREADS}, not {threads}.")
    torch.set_num_threads(threads)
    if chosen.type == "cuda":
        # cuDNN's attention plans again for each new shape, and batches of sentences have one at every step.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return Runtime(chosen, precision, threads)


def _choose_precision(name: str, device: torch.device, training: bool) -> str:
    if name == "fp16":
        raise HeadwiseError("fp16 is only for `headwise train`. Choose the precision auto, fp32 or bf16.")
    if name not in ("auto", "fp32", "bf16", "int8"):
        raise HeadwiseError(f"Unknown precision {name!r}. Choose auto, fp32, bf16 or int8.")
    takes_int8 = device.type == "cpu" and not training
    if name == "int8" and not takes_int8:
        reason = "Training has no int8" if training else "int8 runs only on a CPU"
        raise HeadwiseError(f"{reason}. Choose the precision auto, fp32 or bf16.")
    if name != "auto":
        return name
    return "int8" if takes_int8 else "bf16" if has_native_bf16(device) else "fp32"


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        raise HeadwiseError("Apple's GPU is only for `headwise train`. Leave out --device to use the CPU.")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    if not (name.startswith("cuda:") and name[5:].isdecimal()):
        raise HeadwiseError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(name[5:]) >= torch.cuda.device_count():
        raise HeadwiseError(
            f"There is no {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices. Try --device cpu."
        )
    return torch.device(name)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # oneDNN also claims bf16 on plain AVX-512, where it emulates it more slowly than fp32.
    instructions = torch.cpu._is_avx512_bf16_supported() or platform.machine() == "aarch64"
    return (
        instructions and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@functools.cache
def can_compile(device: torch.device) -> bool:
    """Whether `torch.compile` works here. It needs Triton, a C compiler and Python's headers."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError:  # the base of all that the compiler raises
        return False
    return True


def is_x86() -> bool:
    return platform.machine() in ("x86_64", "AMD64")  # the second is Windows's name


def vector_lanes() -> int:
    """How many fp32 numbers the CPU kernels put in one vector."""
    return 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """PyTorch's thread count (at first, the physical cores), capped by affinity and container quota."""
    # torchrun sets OMP_NUM_THREADS=1 for want of a better guess.
    cores = (os.cpu_count() or 1) if "LOCAL_WORLD_SIZE" in os.environ else torch.get_num_threads()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, math.floor(min(cores, cpu_quota(cgroup))))


def cpu_quota(cgroup: Path) -> float:
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:  # cgroup v2, then v1
        with suppress(OSError, ValueError):  # absent, or "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@functools.cache
def openmp_library() -> str | None:
    """The file of PyTorch's OpenMP runtime, if the training kernels can run here."""
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return torch_openmp() if has_vectors else None


@functools.cache
def torch_openmp() -> str | None:
    """The file of PyTorch's OpenMP runtime, if it has GNU's entry points or Intel's."""
    import threadpoolctl

    loaded = [pool["filepath"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "openmp"]
    # Other packages bring runtimes of their own. PyTorch's is inside it, unless all share one.
    home = str(Path(torch.__file__).resolve().parent)
    for path in [path for path in loaded if path.startswith(home)] or loaded[:1]:
        if any(hasattr(ctypes.CDLL(path), name) for name in ("GOMP_parallel", "__kmpc_fork_call")):
            return path
    return None


def kernel_folder() -> Path:
    """Where to keep compiled kernels. Any edit to the engine gives another place."""
    text = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return cache_folder() / "kernels" / hashlib.sha256(text).hexdigest()[:16]


def keep_freed_memory() -> None:
    """Stop glibc returning each step's activations to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)


@contextmanager
def repeatable_cuda() -> Iterator[None]:
    """Choose the CUDA kernels whose sums have a fixed order."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    usual = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(usual)
