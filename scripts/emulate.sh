#!/usr/bin/env bash
# Run Windows's Python under Wine, or Arm Linux's under QEMU, on this checkout. For x86 Debian or Ubuntu.
#
#   scripts/emulate.sh windows -m npgpt pretrain --steps 20
#   scripts/emulate.sh arm -m npgpt selfcheck
#
# The first call puts that Python and the dependencies in $EMULATORS, by default build/emulators.
set -euo pipefail

system=${1:-}
root=$(realpath "$(dirname "$0")/..")
home=$(realpath -m "${EMULATORS:-$root/build/emulators}/$system")
version=3.12
export NPGPT_EMULATED=1 # the tests then leave out their largest products

require() {
  if ! command -v "$1" >/dev/null; then
    echo "Error: $1 is missing. $2" >&2
    exit 2
  fi
}

install_python() { # for one of conda's platforms
  if [ ! -e "$home/python/conda-meta/history" ]; then
    require micromamba "Install it to fetch another system's Python."
    micromamba create --yes --quiet --prefix "$home/python" --platform "$1" --channel conda-forge "python=$version" pip
  fi
}

install_packages() { # into a folder, with further arguments for pip
  local site=$1
  shift
  if [ ! "$home/installed" -nt "$root/setup.cfg" ]; then
    # pip evaluates markers for the Python that runs it, so what they may leave out is named here.
    python3 -m pip install --quiet --no-compile --upgrade --target "$site" --python-version $version \
      --only-binary :all: "$root[test]" backports.zstd "$@"
    touch "$home/installed"
  fi
}

case $system in
windows)
  advice="Run: apt-get install wine wine64 binutils-mingw-w64-x86-64"
  require wine "$advice"
  require x86_64-w64-mingw32-ld "$advice"
  install_python win-64
  install_packages "$home/python/Lib/site-packages" --platform win_amd64 colorama tzdata pip
  # Python calls two functions that Wine 8 lacks, and does without them if they are gone.
  rm -f "$home/python/DLLs/_wmi.pyd"
  echo "import _winapi; del _winapi.CopyFile2" >"$home/python/Lib/site-packages/sitecustomize.py"
  if [ ! -e "$home/python/bcryptprimitives.dll" ]; then
    # Wheels written in Rust take random bytes from a DLL that Wine 8 lacks. This one forwards to an older one.
    echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" >"$home/forward.def"
    x86_64-w64-mingw32-ld --shared --entry 0 "$home/forward.def" -o "$home/python/bcryptprimitives.dll"
  fi
  export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b
  export HF_HUB_DISABLE_SYMLINKS=1 # Wine 8 reports success, but makes no link
  export WINEPATH="Z:$home/python;Z:$home/python/Library/bin"
  export PYTHONPATH="Z:$root;Z:$root/kernels" NUMBA_CACHE_DIR=Z:$home/numba
  if [ ! -d "$WINEPREFIX" ]; then
    wine winecfg -v win10
  fi
  if [ -t 1 ]; then
    exec wine "$home/python/python.exe" "${@:2}"
  fi
  wine "$home/python/python.exe" "${@:2}" 2>&1 | cat # Wine's Python cannot write straight to a file
  ;;
arm)
  require qemu-aarch64 "Run: apt-get install qemu-user libc6-arm64-cross libstdc++6-arm64-cross"
  install_python linux-aarch64
  install_packages "$home/python/lib/python$version/site-packages" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
  export PYTHONPATH=$root:$root/kernels NUMBA_CACHE_DIR=$home/numba
  # QEMU looks for each file under this folder first. It gets Arm's libraries, and a cpuinfo as Arm writes it.
  mkdir -p "$home/root/proc"
  ln -sfn /usr/aarch64-linux-gnu/lib "$home/root/lib"
  for ((cpu = 0; cpu < $(getconf _NPROCESSORS_ONLN); cpu++)); do
    printf 'processor\t: %d\nFeatures\t: %s\n' $cpu "fp asimd crc32 atomics fphp asimdhp asimdrdm asimddp"
    printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\n\n'
  done >"$home/root/proc/cpuinfo"
  # A child process needs QEMU too, so Python is told that this wrapper is its executable.
  cat >"$home/python/bin/emulated" <<END
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$home/root" -0 "\$0" "$home/python/bin/python$version" "\$@"
END
  chmod +x "$home/python/bin/emulated"
  exec "$home/python/bin/emulated" "${@:2}"
  ;;
*)
  echo "Usage: $0 windows|arm [ARGUMENTS FOR PYTHON]" >&2
  exit 2
  ;;
esac
