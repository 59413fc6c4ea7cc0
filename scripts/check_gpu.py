"""Test and time everything that uses CUDA, in under eight minutes, and write one report.

    python scripts/check_gpu.py [--report gpu-report.md] [--device cpu]

It runs from the source tree with no network, and goes on after a failure. `--device cpu` rehearses it.

For a Linux machine that has only PyTorch and transformers, first fetch the rest into gpu-wheels/, naming that
machine's Python, and take the folder along with the tree:

    python scripts/check_gpu.py --pack 3.12
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / "gpu-wheels"
# What the checks import, beyond what PyTorch and transformers bring. The CPU's kernels are left out.
PACKED = """
annotated-types babel backports.zstd colorama contourpy cycler execnet fonttools iniconfig kiwisolver
langcodes lxml matplotlib pillow pluggy portalocker pydantic pydantic_core pyparsing pytest pytest-xdist
python-dateutil sacrebleu sentencepiece sentencex tabulate typing-inspection webencodings
""".split()  # noqa: SIM905
MOST_WORKERS = 8  # each holds a CUDA context of its own
SECONDS_TO_STOP = 10


def pack(python: str) -> None:
    shutil.rmtree(WHEELS, ignore_errors=True)
    platforms = [f"--platform=manylinux{glibc}_x86_64" for glibc in ("2014", "_2_27", "_2_28", "_2_34")]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    options += [f"--constraint={ROOT / 'requirements-dev.txt'}", f"--dest={WHEELS}"]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *PACKED], check=True)
    print(f"{WHEELS} holds {sum(wheel.stat().st_size for wheel in WHEELS.iterdir()) / 2**20:.0f} MiB.")


def steps(device: str) -> dict[str, tuple[list[str], int | None]]:
    """Each one's arguments for Python, and the seconds that it may take. A rehearsal has no limit."""
    workers = min(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1), MOST_WORKERS)
    tests = ["-m", "pytest", "tests/gpu", "-q", "--tb=short", f"--numprocesses={workers}"]
    benchmark = ["benchmarks/gpu.py", f"--device={device}"]
    on_gpu = device == "cuda"
    return {
        "Tests": (tests, 240 if on_gpu else None),
        "Training": ([*benchmark, "training"], 130 if on_gpu else None),
        "Decoding": ([*benchmark, "decoding"], 60 if on_gpu else None),
    }


def run(arguments: list[str], seconds: int | None, environment: dict[str, str]) -> tuple[str, str]:
    """The verdict and the output."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        command = [sys.executable, "-u", *arguments]
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        if ends_within(process, seconds):
            verdict = "FAILED" if process.returncode else "passed"
        else:
            verdict = "OUT OF TIME"
            process.send_signal(signal.SIGINT)  # after which pytest still reports what it found
            if not ends_within(process, SECONDS_TO_STOP):
                process.kill()
        log.seek(0)
        return verdict, log.read()


def ends_within(process: subprocess.Popen[bytes], seconds: int | None) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def check(device: str, report_file: Path, packages: Path) -> bool:
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device. Rehearse with --device cpu.")
    for wheel in WHEELS.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(packages)
    search_path = [str(ROOT / "src"), str(packages), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "HEADWISE_TEST_DEVICE": device,
        "HF_HUB_OFFLINE": "1",
        "ATEN_CPU_CAPABILITY": "default",  # the CPU is only the reference, so it compiles no kernels
    }
    hardware = torch.cuda.get_device_name() if device == "cuda" else "a CPU, as a rehearsal"
    report, verdicts = f"# headwise on {hardware}, with PyTorch {torch.__version__}\n", set()
    for name, (arguments, seconds) in steps(device).items():
        began = time.monotonic()
        verdict, output = run(arguments, seconds, environment)
        verdicts.add(verdict)
        heading = f"{name}: {verdict} in {time.monotonic() - began:.0f} s"
        print(heading, flush=True)
        report += f"\n## {heading}\n\n```\n{output}```\n"
        report_file.write_text(report, encoding="utf-8")  # so that a stopped run leaves what it found
    print(f"The report is in {report_file}.")
    return verdicts == {"passed"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--pack", metavar="PYTHON")
    arguments = parser.parse_args()
    if arguments.pack:
        pack(arguments.pack)
        return
    with tempfile.TemporaryDirectory() as packages:
        passed = check(arguments.device, arguments.report, Path(packages))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
