# shellcheck shell=bash
# Sourced by the scripts that build Weft: Debian's packages, and how to install them when the build needs them.

# shellcheck disable=SC2034  # used by the scripts that source this one
build_packages=(g++ cmake ninja-build pkg-config ccache libhdf5-dev libdnnl-dev libhwy-dev
  libboost-program-options-dev libfmt-dev nlohmann-json3-dev libutf8proc-dev libxxhash-dev libsentencepiece-dev
  libpcre2-dev zlib1g-dev libarchive-dev libhwloc-dev python3-jinja2)
# Installing Open MPI would make it the system's mpirun in place of an MPICH.
[[ -e /usr/bin/mpicxx.mpich && ! -e /usr/bin/mpicxx.openmpi ]] || build_packages+=(openmpi-bin libopenmpi-dev)
# shellcheck disable=SC2034
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev libboost-context-dev)
# For the tests labelled `cluster`, which skip without them. Only CI installs these.
# shellcheck disable=SC2034
cluster_packages=(iproute2 procps munge slurmctld slurmd slurm-client slurm-wlm-basic-plugins qemu-system-x86
  cpio)

# install_packages yes|ask PACKAGE...
install_packages() {
  local consent=$1 package answer missing=() as_root=()
  shift
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get, so nothing is installed. INSTALL lists the libraries that Weft needs." >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "These packages are missing: ${missing[*]}" >&2
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. Have them installed, or see INSTALL for how to build without root." >&2
      exit 2
    fi
    if [[ $consent != yes ]] && ! { read -r -p "Install them with sudo apt-get? [y/N] " answer && [[ $answer == [yY]* ]]; }; then
      echo "Nothing was installed. Give --yes to install them without being asked." >&2
      exit 2
    fi
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# configure_preset yes|ask PRESET [-DSETTING...] PACKAGE...
#
# Configures the checkout in the current folder. The packages are installed only if that fails without them, so
# libraries from modules, conda or Spack need neither apt nor root.
configure_preset() {
  local consent=$1 configure=(cmake --preset "$2") output
  shift 2
  while [[ $1 == -D* ]]; do configure+=("$1") && shift; done
  if type cmake ninja "${CXX:-c++}" mpirun &>/dev/null; then
    if output=$("${configure[@]}" 2>&1); then
      echo "$output"
      return
    fi
    # A user who cannot install packages needs to know what CMake lacks.
    ((EUID == 0)) || sed -n '/^CMake Error/,/^Call Stack/p' <<<"$output" >&2
  fi
  install_packages "$consent" "$@"
  "${configure[@]}"
}
