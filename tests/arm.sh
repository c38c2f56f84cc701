#!/usr/bin/env bash
# usage: tests/arm.sh [--yes] [--reference PROGRAM] [--work DIR] [PROCESSOR...] [-- CTEST-ARGUMENTS...]
#
# Cross-compiles Weft for 64-bit Arm on Debian 12, and tests it under qemu-user as each PROCESSOR, or as all:
#   neon        Graviton 2 and Altra, which have no SVE
#   grace       SVE2 with 128 bits
#   graviton3   SVE with 256 bits
#   a64fx       SVE with 512 bits
# Each passes the op suite, and trains on two ranks to the losses of PROGRAM, this machine's own build (build/bin/weft).
# A build for one length of SVE must also train rightly, with NEON, on a processor with another.
# DIR (build-arm) keeps the build and Arm's libraries, which are unpacked there and never installed. --yes installs the
# cross-compiler and qemu without asking. CTEST-ARGUMENTS go to the op suite.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=jobs/packages.sh
source "$root/jobs/packages.sh"

# qemu's A64FX with shorter vectors does not serve as Graviton 3: glibc's string functions for A64FX then fail a test.
declare -A qemu_cpu=([neon]=neoverse-n1 [grace]="max,sve-default-vector-length=16"
  [graviton3]="max,sve-default-vector-length=32" [a64fx]=a64fx)
declare -A sve_bits=([neon]=128 [grace]=128 [graviton3]=256 [a64fx]=512)
declare -A unlike=([grace]=graviton3 [graviton3]=a64fx [a64fx]=grace)

fail() {
  echo "arm.sh: $1" >&2
  exit "${2:-1}"
}

consent=ask reference=$root/build/bin/weft work=$root/build-arm processors=()
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
    --reference | --work)
      (($# > 1)) || fail "$1 needs a path." 2
      printf -v "${1#--}" %s "$(realpath -m "$2")"
      shift
      ;;
    --yes | -y) consent=yes ;;
    --help | -h) sed -n '2,/^$/s/^# \?//p' "$0" && exit ;;
    neon | grace | graviton3 | a64fx) processors+=("$1") ;;
    *) fail "'$1' is neither a processor nor an option. See --help." 2 ;;
  esac
  shift
done
ctest_arguments=("${@:2}")
((${#processors[@]})) || processors=(neon grace graviton3 a64fx)
[[ -x $reference ]] || fail "there is no $reference to compare with. Build Weft first, or give --reference." 2
[[ $("$reference" --version) == *' with Open MPI '* ]] || fail "$reference must be built with Debian's Open MPI." 2
install_packages "$consent" g++-aarch64-linux-gnu qemu-user
sysroot=$work/sysroot build=$work/build

# apt works on a state of its own, in which nothing is installed, and only downloads.
make_sysroot() {
  local state=$work/apt mirror package link libraries=() apt
  # shellcheck disable=SC2016  # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || fail "apt knows no Debian mirror here. Run apt-get update." 2
  rm -rf "$state" "$sysroot.partial"
  mkdir -p "$state"/{lists,archives}/partial "$sysroot.partial"
  touch "$state/status"
  echo "deb $mirror bookworm main" >"$state/sources.list"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$state" -o "Dir::Cache=$state"
    -o "Dir::State::status=$state/status" -o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=-)
  for package in "${build_packages[@]}" "${test_packages[@]}"; do
    [[ $package != *-dev ]] || libraries+=("$package")
  done
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${libraries[@]}"
  for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$sysroot.partial"; done
  find "$sysroot.partial" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot.partial$(readlink "$link")" "$link"
  done
  rm -r "$state"
  mv "$sysroot.partial" "$sysroot"
}

# Another length compiles only the kernels anew.
build_for() {
  cmake -S "$root" -B "$build" -G Ninja --toolchain "$root/cmake/aarch64-toolchain.cmake" "-DCMAKE_SYSROOT=$sysroot" \
    -DWEFT_SVE_BITS="$1" -DWEFT_CUDA=OFF -DWEFT_PARQUET=OFF -DWEFT_WERROR=ON --log-level=WARNING
  cmake --build "$build" --parallel "$(nproc)" --target weft cpu_ops_test wire_codec_test
}

# must_have_used SET LOG: the log describes a device, and none with another instruction set.
must_have_used() {
  local used
  used=$(sed -n 's/.* threads\?, \([^,]*\), oneDNN .*/\1/p' "$2" | sort -u)
  [[ $used == "$1" ]] || fail "$2 shows the instruction set '$used', not $1."
}

# test_ops PROCESSOR SET
test_ops() {
  QEMU_CPU=${qemu_cpu[$1]} ctest --test-dir "$build/tests/kernels" --parallel "$(nproc)" --output-on-failure \
    --no-tests=error -R 'cpu_ops.one_thread|WireCodec' "${ctest_arguments[@]}"
  must_have_used "$2" "$build/tests/kernels/Testing/Temporary/LastTest.log"
}

# This machine's mpirun starts both kinds of rank. qemu lets no process read another's memory.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1 OMP_WAIT_POLICY=passive \
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_oob_tcp_if_include=lo

# on_ranks LOG COMMAND...
on_ranks() {
  timeout 900 mpirun -np 2 --oversubscribe --bind-to none "${@:2}" >"$1" 2>&1 </dev/null || {
    cat "$1" >&2
    fail "this failed: ${*:2}"
  }
}

# Each has a name, the relative tolerance of its losses and gradient norms, and its flags.
trainings=(
  "llama 1e-5 --arch llama --decoder-kv-heads 2 --dropout 0.1 --attention-dropout 0.1"
  "gpt2 0.01 --arch gpt2 --bf16 --shard-size 1 --wire-format int8"
)
common_flags=(--decoder-layers 2 --decoder-embed-dim 72 --decoder-attention-heads 4 --tokens-per-sample 45
  --batch-size 3 --lr 0.003 --device cpu --threads 2 --disable-validation)

# test_training PROCESSOR SET: Arm prepares the text and trains six updates. This machine resumes that on its own token
# files, and trains two more.
test_training() {
  local arm=(qemu-aarch64 -L "$sysroot" -cpu "${qemu_cpu[$1]}" "$build/bin/weft") training name tolerance flags
  # Like Arm, the reference widens bf16, even if this processor has instructions for it.
  local native=(env WEFT_CPU_PRODUCTS=packed "$reference")
  rm -rf "$work/runs" && mkdir "$work/runs" && cd "$work/runs"
  awk 'BEGIN { for (n = 0; n < 3000; n++) printf "%s%d%s", n % 3 ? "w" : "ö", n * n % 53, n % 11 == 10 ? "\n" : " " }' >text
  on_ranks prep.log "${native[@]}" prep --trainpref text --destdir data
  on_ranks prep.log "${arm[@]}" prep --trainpref text --destdir arm-data
  for training in "${trainings[@]}"; do
    read -r name tolerance training <<<"$training"
    read -ra flags <<<"$training ${common_flags[*]}"
    on_ranks "$name.log" "${native[@]}" train data "${flags[@]}" --save-dir "$name" --max-update 8
    on_ranks "arm-$name.log" "${arm[@]}" train arm-data "${flags[@]}" --save-dir "arm-$name" --max-update 6
    must_have_used "$2" "$PWD/arm-$name.log"
    on_ranks resumed.log "${native[@]}" train data "${flags[@]}" --save-dir "arm-$name" --max-update 8
    grep -q 'resuming from' resumed.log || fail "this machine did not resume Arm's $name. See $PWD/resumed.log."
    paste <(curves "$name") <(curves "arm-$name") | awk -v name="$name" -v tolerance="$tolerance" '
      { error = ($2 - $1) / $1; if (error < 0) error = -error; if (error > worst) worst = error }
      NF != 2 || $2 !~ /^[0-9]/ { broken = 1 }
      END { printf "%s: losses and gradient norms differ by %.1e at most\n", name, worst
            exit broken || NR != 16 || worst > tolerance }' || fail "$name trains otherwise on Arm. See $PWD."
  done
}

curves() {
  grep '"kind":"update"' "$1/metrics.jsonl" | grep -oE '"(loss|gnorm)":[^,]*' | cut -d: -f2
}

[[ -d $sysroot ]] || make_sysroot
for processor in "${processors[@]}"; do
  instruction_set=SVE-${sve_bits[$processor]}
  [[ $processor != neon ]] || instruction_set=NEON
  echo "== $processor, with $instruction_set"
  build_for "${sve_bits[$processor]}"
  test_ops "$processor" "$instruction_set"
  test_training "$processor" "$instruction_set"
  if [[ $processor != neon ]]; then
    echo "== its build on ${unlike[$processor]}, with NEON"
    test_training "${unlike[$processor]}" NEON
  fi
  echo "== $processor passed"
done
