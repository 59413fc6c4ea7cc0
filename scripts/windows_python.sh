#!/usr/bin/env bash
# Windows's Python under Wine, with this source tree and the win_amd64 wheels of its dependencies.
#
#     scripts/windows_python.sh -m headwise --help
#
# It needs Wine, MinGW's gcc, micromamba and uv. The first call installs 2 GB in .venv-windows.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.venv-windows

export WINEPREFIX=$home/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES=ucrtbase=n,b # Microsoft's C library, since Wine's lacks functions that NumPy calls
export KMP_AFFINITY=disabled         # Intel's OpenMP cannot read Wine's map of the processors

if [[ ! -e $home/.ready ]]; then
    CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$home/python" --platform win-64 \
        --channel conda-forge python=3.11 ucrt vc14_runtime vcomp14
    rm -rf "$home/python/lib" # pip, in Linux's layout. Wine could take this folder for Lib.
    wine winecfg -v win10
    # Packages written in Rust take random numbers from this function, which Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c - -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(BYTE *data, SIZE_T size) { return RtlGenRandom(data, size); }
C
fi
if [[ $root/requirements-dev.txt -nt $home/.ready || $root/pyproject.toml -nt $home/.ready ]]; then
    uv pip install --quiet --target "$home/python/Lib/site-packages" --python-version 3.11.9 \
        --python-platform x86_64-pc-windows-msvc --constraint "$root/requirements-dev.txt" --editable "$root[dev]"
    touch "$home/.ready"
fi

# Wine's services outlive the program that starts them, and would hold its output open.
wine cmd /c exit </dev/null >/dev/null 2>&1
export WINEPATH="Z:$home/python/Library/bin" PYTHONPATH="Z:$root/src" CUDA_VISIBLE_DEVICES=-1
unset PYTHONDONTWRITEBYTECODE XDG_CACHE_HOME
# Python finds a redirected file's handle invalid under Wine, so it is given pipes.
: | wine "$home/python/python.exe" "$@" 2>&1 | cat
