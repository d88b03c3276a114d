#!/usr/bin/env bash
# Copies the staged tree to $DESTDIR$PREFIX. No file in it records where it is.
source "$(dirname "$0")/common.sh"

[[ -n ${PREFIX:-} ]] || die "PREFIX is empty; run: make install PREFIX=DIR"
destination=$(absolute "${DESTDIR:-}$(absolute "$PREFIX")")
[[ ! $destination -ef $prefix ]] || exit 0

umask 022
# Each file is replaced, not overwritten, so that running jobs keep the copy that they have mapped.
{ mkdir -p "$destination" && cp -RP --remove-destination "$prefix"/* "$destination"; } ||
    die "cannot install in $destination; choose a PREFIX that you can write to"
say "installed in $destination"
