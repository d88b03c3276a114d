#!/usr/bin/env bash
# Runs the steps of a folder that `make gpu-check` built. It needs only bash and coreutils.
set -uo pipefail

usage="usage: run.sh [-o REPORT] [-t SECONDS] [-f TABLE] [PATTERN...]
  -o  the report's file (default: gpu-check-report.txt)
  -t  the limit for the whole run (default: 285)
  -f  the table of steps (default: steps.txt, beside this script)
With patterns, as in 'bench*' or '*.np1', only the steps whose names match are run.
Exits with 0 if every step passed or was skipped, 1 if not, 2 for bad usage, and 3 with no GPU."

here=$(dirname "$(realpath "$0")")
report=gpu-check-report.txt
budget=285
table=$here/steps.txt
# Between asking a step to end and killing it. oshrun needs 3 to kill its PEs.
grace=5

refuse() {
    printf 'gpu-check: %s\n%s\n' "$1" "$usage" >&2
    exit 2
}

while getopts :o:t:f:h option; do
    case $option in
    o) report=$OPTARG ;;
    t) budget=$OPTARG ;;
    f) table=$OPTARG ;;
    h) echo "$usage" && exit ;;
    *) refuse "-$OPTARG is not an option, or lacks its value" ;;
    esac
done
shift $((OPTIND - 1))
(($#)) || set -- '*'
number='[1-9][0-9]*'
[[ $budget =~ ^$number$ ]] || refuse "-t $budget is not a number of seconds"
[[ -x $here/bin/oshrun ]] || refuse "$here has no programs; run the copy in build/gpu-check"
[[ -f $table ]] || refuse "there is no table $table"

steps=()
while read -r name limit pes nodes command || [[ $name ]]; do
    [[ $name && $name != \#* ]] || continue
    [[ $command && "$limit $pes $nodes" =~ ^$number\ (-\ -|$number\ $number)$ ]] ||
        refuse "step $name of $table is not NAME SECONDS PES NODES COMMAND"
    for pattern; do
        # shellcheck disable=SC2053 # it is a pattern
        [[ $name == $pattern ]] && steps+=("$name $limit $pes $nodes $command") && break
    done
done <"$table"
((${#steps[@]})) || refuse "no step of $table matches: $*"
: >"$report" || refuse "cannot write the report $report"

# The steps choose their own settings.
unset "${!SHMEM_@}" "${!SMA_@}" "${!SYMHEAP_@}"
PATH=$here/bin:$PATH
# Only symheap's programs get the folder's libraries. The driver may be on the user's path.
ours=(env "LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")

say() { printf '%s\n' "$@" | tee -a "$report"; }

running=
interrupt() {
    [[ -z $running ]] || kill "$running"
    say "gpu-check: interrupted"
    exit 1
}
trap interrupt INT TERM HUP

# limited SECONDS COMMAND...: the output goes straight to the report, so that it is there whatever
# happens next, and no pipe waits for a process that is stuck in the driver. Then it shows the end.
limited() {
    local start status
    start=$(stat -c %s "$report")
    timeout -k "$grace" "$@" </dev/null >>"$report" 2>&1 &
    running=$!
    wait "$running" 2>/dev/null
    status=$?
    running=
    tail -c "+$((start + 1))" "$report" | tail -n 25
    return "$status"
}

say "gpu-check: $(date -u '+%F %T UTC'), $(uname -srm), $(nproc) cores" "$(<"$here/about.txt")"
limited 20 "${ours[@]}" probe
case $? in
0) ;;
3) say "gpu-check: no NVIDIA GPU was found, so nothing was run" && exit 3 ;;
124 | 137) say "gpu-check: the GPU's driver does not answer, so nothing was run" && exit 1 ;;
*) say "gpu-check: the programs do not start here; see what they need, above" && exit 1 ;;
esac
if command -v nvidia-smi >/dev/null; then
    limited 10 nvidia-smi --query-gpu=name,compute_cap,driver_version,compute_mode --format=csv
fi

summary=()
passed=0 skipped=0 failed=0
for step in "${steps[@]}"; do
    read -r name limit pes nodes command <<<"$step"
    title="$name: $command"
    read -ra command <<<"$command"
    if [[ $pes != - ]]; then
        per_node=$(((pes + nodes - 1) / nodes))
        # The tests check their routes against TEST_*.
        command=("${ours[@]}" "SYMHEAP_PES_PER_NODE=$per_node" "TEST_PES=$pes"
            "TEST_PES_PER_NODE=$per_node" oshrun -np "$pes" "${command[@]}")
    fi
    began=$SECONDS
    ((limit <= budget - began)) || limit=$((budget - began))
    if ((limit <= 0)); then
        outcome="NOT RUN: the $budget s are spent"
    else
        say "" "== $title"
        limited "$limit" "${command[@]}"
        status=$?
        if ((status == 0)); then
            outcome=passed
        elif ((status == 77)); then
            outcome=skipped
        elif (((status == 124 || status == 137) && SECONDS - began >= limit)); then
            outcome="TIMED OUT after $limit s"
        else
            outcome="FAILED with status $status"
        fi
        say "-- $name: $outcome"
    fi
    case $outcome in
    passed) ((++passed)) ;;
    skipped) ((++skipped)) ;;
    *) ((++failed)) ;;
    esac
    summary+=("$(printf '%-26s %3d s  %s' "$name" $((SECONDS - began)) "$outcome")")
done

say "" "${summary[@]}" ""
say "gpu-check: $passed passed, $skipped skipped, $failed not passed, in $SECONDS s; see $report"
((failed == 0))
