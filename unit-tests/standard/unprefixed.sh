#!/usr/bin/env bash
# unprefixed.sh PREFIX: a program's my_pe stays its own however it is linked, and SYMHEAP_UNPREFIXED
# serves the programs that the headers do not serve unasked.
set -euo pipefail
prefix=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$scratch:$prefix/lib
set -x

echo 'int my_pe = 5;' >defines.c
echo 'extern int my_pe; int mine(void) { return my_pe; }' >reads.c
echo 'int mine(void); int main(void) { return mine() != 5; }' >main.c
cc -fPIC -c defines.c reads.c main.c
ar cr libdefines.a defines.o

# A shared library reads the variable of the executable, or of a library that only it names.
echo -shared >options
for shared in -shared --shared @options; do
    oshcc $shared reads.o -o libreads.so
    oshcc main.o defines.o -L. -lreads
    ./a.out
done
oshcc -shared defines.o -o libindirect.so
oshcc -shared reads.o -L. -lindirect -o libreads.so
oshcc main.o -L. -lreads
./a.out

# The variable is in an archive that follows symheap.
for flags in "$(pkg-config --libs symheap)" "$(oshcc --showme:link)" "-L'$prefix/lib' -lsma"; do
    eval "cc main.o reads.o $flags libdefines.a"
    ./a.out
done
eval "$(oshcc --showme) main.o reads.o libdefines.a"
./a.out
if grep -r nonshared "$prefix/lib/cmake"; then exit 1; fi

cat >macros.c <<'EOF'
#include <mpp/shmem.h>
#ifndef my_pe
#define my_pe shmem_my_pe()
#endif
#define num_pes() shmem_n_pes()
int last(void) { return my_pe == num_pes() - 1; }
EOF
cat >used.cpp <<'EOF'
#include <mpp/shmem.h>
namespace app { int my_pe; }
using namespace app;
int mine() { return my_pe; }
EOF
oshcc -Wall -Werror -DSYMHEAP_UNPREFIXED=0 -fsyntax-only macros.c used.cpp

cat >functions.c <<'EOF'
#include <shmem.h>
int main(void) {
    int (*const queries[])(void) = {my_pe, num_pes};
    shmem_init();
    globalexit(queries[0]() != 0 || queries[1]() != 1);
}
EOF
for dialect in "-xc -std=c99" "-xc++ -std=c++98" "-xc++ -std=c++17"; do
    eval "c++ -Wall -Werror -DSYMHEAP_UNPREFIXED=1 $dialect functions.c $(pkg-config --cflags --libs symheap)"
    ./a.out
done
