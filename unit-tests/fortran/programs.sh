#!/usr/bin/env bash
# programs.sh PREFIX FOLDER: checks of the Fortran programs in FOLDER that need more than a job's output.
set -euo pipefail
prefix=$1 programs=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The programs call every routine that the library exports, and each has a name for profiling tools.
names() { nm --dynamic --format=just-symbols "$@" | grep -E '^p?(shmem|shp|start_pes|my_pe|num_pes).*_$'; }
diff <(names --defined-only "$prefix/lib/libsymheap.so" | sort) \
    <(names --undefined-only "$programs"/fortran_* | sed 'p; s/^/p/' | sort -u)

# A global exit keeps what another PE has written.
"$prefix/bin/oshrun" -np 2 "$programs/fortran_endings" unflushed
test "$(<numbered.txt) $(<new.txt)" = "kept kept"

# A static program has every thread routine to which libgfortran refers weakly.
"$prefix/bin/oshfort" -static "$(dirname "$0")/old.f" -o static
"$prefix/bin/oshrun" -np 2 ./static
weak=$(nm --quiet "$(gfortran -print-file-name=libgfortran.a)" | sed -n 's/^ *w \(.*pthread_.*\)/\1/p' | sort -u)
diff <(echo "$weak") <(nm --defined-only --format=just-symbols static | grep -Fx "$weak" | sort -u)
