#!/bin/sh
# launch.sh OSHRUN LAST PES PROGRAM ARGUMENT...: runs a job whose last PE is LAST instead of PROGRAM.
oshrun=$1 last=$2 pes=$3
shift 3
# shellcheck disable=SC2016 # for the inner shell
exec "$oshrun" -np "$pes" sh -c '
    program=$1
    [ "$PMI_RANK" != $((PMI_SIZE - 1)) ] || program=$0
    shift
    exec "$program" "$@"' "$last" "$@"
