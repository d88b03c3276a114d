# shellcheck shell=bash disable=SC2154 # stage.sh sets prefix and work
# Sourced by stage.sh, to stage the names that builds for Open MPI and Sandia OpenSHMEM look for.

# also_named PROGRAM NAME...: links each name to the program, and to its man page.
also_named() {
    local name
    for name in "${@:2}"; do
        ln -sf "$1" "$prefix/bin/$name"
        ln -sf "$1.1" "$prefix/share/man/man1/$name.1"
    done
}

also_named oshcc shmemcc
also_named oshc++ oshcxx oshCC shmemc++ shmemcxx shmemCC
also_named oshfort shmemfort
also_named oshrun shmemrun

# Only the linker reads these names, and it records our soname. A program that was built on the real
# library asks the loader for a name with a version, such as libsma.so.0, which we must not have.
for library in lib{sma,oshmem}.{so,a}; do
    ln -sf "libsymheap.${library#*.}" "$prefix/lib/$library"
done

# Builds ask Sandia's module for a version of the specification, which its releases follow.
specification=$(sed -En 's/^#define SHMEM_M(AJ|IN)OR_VERSION //p' "$prefix/include/shmem.h" | paste -sd .)
sed "s/^Version: .*/Version: $specification/" "$work/symheap.pc" >"$work/sandia-openshmem.pc"
for name in sandia-openshmem oshmem oshmem-{c,cxx,fort}; do
    install -C -m 644 "$work/sandia-openshmem.pc" "$prefix/lib/pkgconfig/$name.pc"
done
