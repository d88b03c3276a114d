#!/usr/bin/env bash
# planted.sh [PATCH...]: shows that the simulated fabric catches faults in the engine.
#
# Each patch in proxy/simulator/faults plants one fault in a copy of the sources. The random programs
# must then fail within 40 seeds, with the text of the patch's "Caught as:" line. If it has a
# "Missed by:" line too, the test of that name must still pass.
source "$(dirname "$0")/common.sh"
scripts/need.sh cargo cc git

seeds=40
programs=tests::programs::random_programs_match_the_model
(($#)) || set -- proxy/simulator/faults/*.patch
patches=()
for patch; do patches+=("$(absolute "$patch")"); done

CARGO_TARGET_DIR=$(absolute "${CARGO_TARGET_DIR:-target}/planted")
export CARGO_TARGET_DIR
unset SIMULATE_SEED SIMULATE_TIMES
tree=$build/planted/tree log=$build/planted/log
rm -rf "$tree" && mkdir -p "$tree"
cp -R Cargo.toml Cargo.lock "${crate_folders[@]}" "$tree"
cd "$tree"
# Otherwise git would take the patches' paths as relative to the checkout around the copy.
git init --quiet

tests=(cargo test --locked --quiet --package symheap-proxy --lib)

# Prints "ok" or "FAILED" for one test, or nothing if it did not run to a result.
result_of() {
    timeout -k 10 300 "${tests[@]}" -- --exact "$1" &>"$log" || true
    sed -nE 's/^test result: (ok)\. 1 passed.*/\1/p; s/^test result: (FAILED)\..*/\1/p' "$log"
}

# Prints the first seed at which the random programs fail with that text.
first_seed_with() {
    for ((seed = 0; seed < seeds; seed++)); do
        if [[ $(SIMULATE_SEED=$seed result_of $programs) == FAILED ]] && grep -qF "$1" "$log"; then
            echo $seed
            return
        fi
    done
    return 1
}

"${tests[@]}" --no-run
[[ $(result_of $programs) == ok ]] || die "the random programs fail with no fault planted; see $log"

for patch in "${patches[@]}"; do
    name=$(basename "$patch" .patch)
    symptom=$(sed -n 's/^Caught as: //p' "$patch") missed_by=$(sed -n 's/^Missed by: //p' "$patch")
    [[ $symptom ]] || die "$name has no 'Caught as:' line"
    git apply "$patch" || die "$name no longer applies"
    "${tests[@]}" --no-run &>"$log" || die "$name does not build; see $log"
    seed=$(first_seed_with "$symptom") || die "$name is not caught as '$symptom' in $seeds seeds"
    if [[ $missed_by && $(result_of "$missed_by") != ok ]]; then
        die "$name should be missed by $missed_by; see $log"
    fi
    say "$name is caught at seed $seed: $symptom"
    git apply --reverse "$patch"
done
