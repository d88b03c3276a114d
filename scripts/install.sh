#!/usr/bin/env bash
# Copies the staged tree to $DESTDIR$PREFIX. No file in it records where it is.
source "$(dirname "$0")/common.sh"

[[ -n ${PREFIX:-} ]] || die "PREFIX is empty; run: make install PREFIX=DIR"
destination=$(absolute "${DESTDIR:-}$(absolute "$PREFIX")")
[[ ! $destination -ef $prefix ]] || exit 0

# A vendor's own installation may have the name of our tree that stands in for it.
is_vendors() {
    local ours=("$1"/lib/libsymheap.so.*)
    [[ $1 == */@(nvshmem|ishmem) && -n $(ls -A "$1" 2>/dev/null) && ! -L ${ours[0]} ]]
}

entries=() dead_links=()
for entry in "$prefix"/*; do
    if is_vendors "$destination/${entry##*/}"; then
        say "leaving $destination/${entry##*/} alone, since it is not symheap's; to get ours, use another PREFIX"
        dead_links+=("$destination/lib/symheap/compat/lib/cmake/${entry##*/}")
    else
        entries+=("$entry")
    fi
done

umask 022
# Each file is replaced, not overwritten, so that running jobs keep the copy that they have mapped.
{ mkdir -p "$destination" && cp -RP --remove-destination "${entries[@]}" "$destination"; } ||
    die "cannot install in $destination; choose a PREFIX that you can write to"
rm -rf "${dead_links[@]}"
say "installed in $destination"
