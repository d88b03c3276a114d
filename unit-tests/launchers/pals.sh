#!/usr/bin/env bash
# pals.sh OSHRUN LIBRARIES -np N PROGRAM...: stands in for PALS's mpiexec. The processes get PALS's
# variables, and neither oshrun's nor its socket. LIBRARIES is their LD_LIBRARY_PATH.
set -euo pipefail

if [[ $1 == --rank ]]; then
    export LD_LIBRARY_PATH=$2 PALS_RANKID=$PMI_RANK PALS_LOCAL_SIZE=$PMI_SIZE PALS_APID=test
    exec {PMI_FD}>&-
    unset "${!PMI_@}"
    exec "${@:3}"
fi

PALS_SPOOL_DIR=$(mktemp -d)
export PALS_SPOOL_DIR
trap 'rm -rf "$PALS_SPOOL_DIR"' EXIT
"$1" -np "$4" "$0" --rank "$2" "${@:5}"
