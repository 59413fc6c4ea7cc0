#!/usr/bin/env bash
# Arm Linux's Python under QEMU, with this source tree and the aarch64 wheels of its dependencies.
#
#     scripts/arm_python.sh -m headwise --help
#
# It needs qemu-user-static, micromamba and uv. The first call installs 6 GB in .venv-arm.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.venv-arm
export QEMU_LD_PREFIX=$home/aarch64-conda-linux-gnu/sysroot # a file there hides the host's
export QEMU_CPU=neoverse-n1                                 # Graviton 2's, which has sdot

if [[ ! -e $home/.ready ]]; then
    CONDA_OVERRIDE_GLIBC=2.28 micromamba create --yes --quiet --prefix "$home" --platform linux-aarch64 \
        --channel conda-forge python=3.11 libstdcxx sysroot_linux-aarch64=2.28
    # Python takes this for its own executable, so the processes that it starts are emulated too.
    cat >"$home/bin/emulated" <<'SH'
#!/bin/sh
exec qemu-aarch64-static -0 "$0" "$(dirname "$0")/python3.11" "$@"
SH
    chmod +x "$home/bin/emulated"
    # QEMU 7 shows the host's description of its processors, on which PyTorch crashes.
    mkdir -p "$QEMU_LD_PREFIX/proc"
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$core" 'CPU implementer' 0x41 'CPU architecture' 8 \
            'CPU variant' 0x4 'CPU part' 0xd0c 'CPU revision' 1
        echo
    done >"$QEMU_LD_PREFIX/proc/cpuinfo"
fi
if [[ $root/requirements-dev.txt -nt $home/.ready || $root/pyproject.toml -nt $home/.ready ]]; then
    uv pip install --quiet --target "$home/lib/python3.11/site-packages" --python-version 3.11.9 \
        --python-platform aarch64-manylinux_2_28 --constraint "$root/requirements-dev.txt" --editable "$root[dev]"
    touch "$home/.ready"
fi

export PYTHONPATH=$root/src XDG_CACHE_HOME=$home/cache CUDA_VISIBLE_DEVICES=
unset PYTHONDONTWRITEBYTECODE
exec "$home/bin/emulated" "$@"
