#!/usr/bin/env bash
# Runs every case of the watchdog's reports. Then, beside a busy loop on every core, it repeats the
# survival tests $ROUNDS times, and makes $KILLS kills at random from the seed $SEED.
source "$(dirname "$0")/common.sh"
export ROUNDS=${ROUNDS:-100} KILLS=${KILLS:-200} SEED=${SEED:-$RANDOM} REPORTS=${REPORTS:-1}
for name in ROUNDS KILLS SEED REPORTS; do
    [[ ${!name} =~ ^(0|[1-9][0-9]*)$ ]] || die "$name takes a whole number, not '${!name}'"
done

# Running the smallest survival test first also configures the tests and builds that folder.
IN=unit-tests/survival ONLY='^survival-host\.np1\.' scripts/ctest.sh
unset MAKEFLAGS MAKELEVEL
make -s -C "$build/tests" progress hangs

# repeat TIMES PATTERN [OPTION...]
repeat() {
    (($1 == 0)) || ctest --test-dir "$build/tests" --build-config soak --repeat "until-fail:$1" \
        --tests-regex "$2" --no-tests=error --output-on-failure "${@:3}"
}

repeat "$REPORTS" '^soak-reports$'

loops=()
trap 'kill "${loops[@]}"' EXIT
for _ in $(seq "$(nproc)"); do
    # A loop also ends if this script is killed.
    while kill -0 $$ 2>/dev/null; do :; done &
    loops+=($!)
done

# `progress` has the case that floods a stopped PE, in which the sender's memory must stay bounded.
repeat "$ROUNDS" '^(survival-|progress\.np2\.two)' --parallel "$(nproc)"
say "$KILLS kills from SEED=$SEED"
repeat $((KILLS > 0)) '^soak-kills$'
