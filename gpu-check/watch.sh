# shellcheck shell=bash disable=SC2034,SC2154 # it shares its variables with run.sh
# Sourced by run.sh: runs one command, and prints the state of a hung job before ending it.
#
# Output goes straight to the report, so that it is there whatever happens next, and no pipe waits
# for a process that is stuck in the driver. The terminal gets a copy.

# The seconds between asking a command to end and killing it. oshrun needs 3 to kill its PEs.
grace=4
exec {reader}<"$report"
partial='' running='' cases=0

# Copies the report's new lines to the terminal, and notes the cases and the time of the last sign of
# life. The library's warnings do not count as one.
follow() {
    local line
    while IFS= read -ru "$reader" line; do
        line=$partial$line partial=''
        printf '%s\n' "$line"
        [[ $line == symheap:* ]] || heard=$SECONDS
        [[ $line != 'case '* ]] || { ((++cases)) && last_case=${line#case }; }
    done
    partial+=$line
}

say() {
    printf '%s\n' "$@" >>"$report"
    follow
}

interrupt() {
    [[ -z $running ]] || kill "$running"
    say "gpu-check: interrupted"
    exit 1
}
trap interrupt INT TERM HUP

# children_of PID: prints its children. Any process may end meanwhile, which is no error.
children_of() {
    local file stat
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        [[ ${stat##*) } != ?" $1 "* ]] || echo "${stat%% *}"
    done
}

# describe PID: prints `symheap status` for each job below a process, and its PEs' stacks. Those
# show a thread that is stuck in the driver, of which the library may know nothing.
describe() {
    local child task
    if [[ ! /proc/$1/exe -ef $here/bin/symheap ]]; then
        for child in $(children_of "$1"); do describe "$child"; done
        return
    fi
    timeout -k 1 4 "${ours[@]}" symheap status "$1"
    for child in $(children_of "$1"); do
        [[ ! /proc/$child/exe -ef $here/bin/symheap ]] || continue
        printf 'threads of process %s:' "$child"
        for task in "/proc/$child/task/"*; do printf ' %s=%s' "${task##*/}" "$(<"$task/comm")"; done
        echo
        timeout -k 1 3 "${ours[@]}" DEBUGINFOD_URLS= eu-stack --pid "$child" --module --source -n 24
    done
}

# watch SILENCE SECONDS COMMAND...: sets `ending` to the command's status, or to `hung` if it printed
# nothing for SILENCE, or to `cut` after SECONDS. It has three times SILENCE to print its first line.
# Also sets `cases`, the number that it began, and `last_case`.
watch() {
    local silence=$1 deadline=$((SECONDS + $2))
    heard=$((SECONDS + 2 * silence)) cases=0 ending=''
    # This time limit ends the command if run.sh itself is killed.
    timeout -k "$grace" $(($2 + 60)) "${@:3}" </dev/null >>"$report" 2>&1 {reader}<&- &
    running=$!
    while kill -0 "$running" 2>/dev/null; do
        follow
        if ((SECONDS - heard > silence)); then
            ending=hung
        elif ((SECONDS > deadline)); then
            ending='cut'
        else
            sleep 0.05
            continue
        fi
        say "gpu-check: this is where the job stands, before it is ended"
        describe "$running" </dev/null >>"$report" 2>&1
        kill "$running" 2>/dev/null
        break
    done
    wait "$running" 2>/dev/null
    ending=${ending:-$?} running=''
    follow
    [[ -z $partial ]] || say ""
}
