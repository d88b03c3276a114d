#!/usr/bin/env bash
# Runs the steps of a folder that `make gpu-check` built. It needs only bash and coreutils.
set -uo pipefail

usage="usage: run.sh [-o REPORT] [-t SECONDS] [-x FACTOR] [-f TABLE] [PATTERN...]
  -o  the report's file (default: gpu-check-report.txt)
  -t  the time for the whole run (default: 550)
  -x  multiplies that and every step's limits, for a slow machine (default: 1)
  -f  the table of steps (default: steps.txt, beside this script)
With patterns, as in 'bench*' or '*.np1', only the steps whose names match are run.
Exits with 0 if every step passed or was skipped, 1 if not, 2 for bad usage, and 3 with no GPU."

here=$(dirname "$(realpath "$0")")
report=gpu-check-report.txt
budget=550
factor=1
table=$here/steps.txt

refuse() {
    printf 'gpu-check: %s\n%s\n' "$1" "$usage" >&2
    exit 2
}

while getopts :o:t:x:f:h option; do
    case $option in
    o) report=$OPTARG ;;
    t) budget=$OPTARG ;;
    x) factor=$OPTARG ;;
    f) table=$OPTARG ;;
    h) echo "$usage" && exit ;;
    *) refuse "-$OPTARG is not an option, or lacks its value" ;;
    esac
done
shift $((OPTIND - 1))
(($#)) || set -- '*'
number='[1-9][0-9]*'
[[ $budget =~ ^$number$ ]] || refuse "-t $budget is not a number of seconds"
[[ $factor =~ ^$number$ ]] || refuse "-x $factor is not a whole number"
((budget *= factor))
[[ -x $here/bin/symheap ]] || refuse "$here has no programs; run the copy in build/gpu-check"
[[ -f $table ]] || refuse "there is no table $table"

# Each array has an element for each step.
names=() shares=() jobs=()
while read -r name share silence pes nodes command || [[ $name ]]; do
    [[ $name && $name != \#* ]] || continue
    [[ $command && "$share $silence $pes $nodes" =~ ^$number\ $number\ (-\ -|$number\ $number)$ ]] ||
        refuse "step $name of $table is not NAME SHARE SILENCE PES NODES COMMAND"
    for pattern; do
        # shellcheck disable=SC2053 # it is a pattern
        [[ $name == $pattern ]] || continue
        names+=("$name") shares+=($((share * factor))) jobs+=("$((silence * factor)) $pes $nodes $command")
        break
    done
done <"$table"
((${#names[@]})) || refuse "no step of $table matches: $*"
{ : >"$report" && [[ -f $report ]]; } || refuse "cannot write the report $report"

# The steps choose their own settings, and the hazards need CUDA's defaults.
unset "${!SHMEM_@}" "${!SMA_@}" "${!SYMHEAP_@}" TEST_SKIP_CASES CUDA_MODULE_LOADING \
    CUDA_DEVICE_MAX_CONNECTIONS CUDA_LAUNCH_BLOCKING CUDA_CACHE_DISABLE
PATH=$here/bin:$PATH
# Only symheap's programs get the folder's libraries. The driver may be on the user's path.
ours=(env "LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
# What one step builds, a later one may use.
GPU_CHECK_WORK=$(mktemp -d)
export GPU_CHECK_WORK
trap 'rm -rf "$GPU_CHECK_WORK"' EXIT

# shellcheck source=gpu-check/watch.sh
source "$here/bin/watch.sh"

say "gpu-check: $(date -u '+%F %T UTC'), $(uname -srm), $(nproc) cores" "$(<"$here/about.txt")"
if [[ -d $here/kernels ]]; then
    export SYMHEAP_GPU_KERNELS=$here/kernels
    say "the library's own kernels are the rebuilt ones in $SYMHEAP_GPU_KERNELS"
fi
watch 10 30 "${ours[@]}" probe
case $ending in
0) ;;
3) say "gpu-check: no NVIDIA GPU was found, so nothing was run" && exit 3 ;;
hung | cut) say "gpu-check: the GPU's driver does not answer, so nothing was run" && exit 1 ;;
*) say "gpu-check: the programs do not start here; see what they need, above" && exit 1 ;;
esac
if command -v nvidia-smi >/dev/null; then
    watch 3 10 nvidia-smi --query-gpu=name,compute_cap,driver_version,compute_mode --format=csv
fi

# The cases that are over, the seconds spent, a line for each fault, and the status once it is known.
over=() spent=() faults=() statuses=()

# advance STEP DEADLINE: runs a step, and starts it again after each case that fails or hangs.
advance() {
    local step=$1 silence pes nodes text command
    read -r silence pes nodes text <<<"${jobs[step]}"
    read -ra command <<<"$text"
    if [[ $pes != - ]]; then
        local per_node=$(((pes + nodes - 1) / nodes))
        # The tests check their routes against TEST_*.
        command=("${ours[@]}" "SYMHEAP_PES_PER_NODE=$per_node" "TEST_PES=$pes"
            "TEST_PES_PER_NODE=$per_node" symheap run -H localhost -np "$pes" "${command[@]}")
    fi
    [[ ${names[step]} != *.mps ]] || command=(mps.sh "${command[@]}")
    [[ ! ${names[step]} =~ ^(python|torch|triton)- ]] ||
        command=(python.sh "${BASH_REMATCH[1]}" "${command[@]}")

    while ((SECONDS < $2)); do
        local skip=${over[step]:-0} fault
        say "" "== ${names[step]}: $text${over[step]:+, after $skip cases}"
        watch "$silence" $(($2 - SECONDS)) env "TEST_SKIP_CASES=$skip" \
            "SYMHEAP_WARN_AFTER=$(((silence + 1) / 2))" "${command[@]}"
        case $ending in
        0 | 77)
            statuses[step]=$ending
            return
            ;;
        cut)
            ((cases < 2)) || over[step]=$((skip + cases - 1))
            say "-- ${names[step]}: its turn is over; it goes on if the others leave time"
            return
            ;;
        hung) fault=HUNG ;;
        *) fault="FAILED with status $ending" ;;
        esac
        ((cases == 0)) || fault+=" in case $last_case"
        say "-- ${names[step]}: $fault"
        faults[step]+=$'\n'"    ${names[step]}: $fault"
        ((cases > 0)) || { statuses[step]=1 && return; }
        over[step]=$((skip + cases))
    done
}

# The time that is left is divided by shares among the steps that are left, so hangs in one cannot
# starve the next. Later rounds go on with the steps that were cut short.
pending=("${!names[@]}")
for ((round = 1; ${#pending[@]} > 0 && SECONDS < budget; ++round)); do
    total=0 unfinished=()
    for step in "${pending[@]}"; do ((total += shares[step])); done
    for step in "${pending[@]}"; do
        began=$SECONDS
        turn=$((((budget - began) * shares[step] + total - 1) / total))
        ((total -= shares[step]))
        # With less time than its share, a step would only be started and ended again.
        ((round == 1 || turn >= shares[step])) || turn=${shares[step]}
        advance "$step" $((began + turn < budget ? began + turn : budget))
        ((spent[step] += SECONDS - began))
        [[ ${statuses[step]:-} ]] || unfinished+=("$step")
    done
    pending=("${unfinished[@]}")
done

summary=()
passed=0 skipped=0 failed=0
for step in "${!names[@]}"; do
    case ${statuses[step]:-none}${faults[step]:+ faults} in
    0) outcome=passed && ((++passed)) ;;
    77) outcome=skipped && ((++skipped)) ;;
    none*) outcome="NOT FINISHED: the $budget s are spent" && ((++failed)) ;;
    *) outcome="NOT PASSED" && ((++failed)) ;;
    esac
    summary+=("$(printf '%-32s %3d s  %s' "${names[step]}" "${spent[step]:-0}" "$outcome")${faults[step]:-}")
done
say "" "${summary[@]}" ""
say "gpu-check: $passed passed, $skipped skipped, $failed not passed, in $SECONDS s; see $report"
((failed == 0))
