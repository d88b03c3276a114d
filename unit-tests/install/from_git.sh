#!/usr/bin/env bash
# from_git.sh [pip]: follows "With pip" and "From a git URL" in docs/installing.md, on a repository
# that holds the working tree as it is now, and checks a wheel that is built from its sdist. That
# builds the library five times, so it is not part of `make test`. With `pip` it stops after pip's.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
scripts/need.sh cargo cc c++ cmake git libfabric pip pkg-config python3

work=$build/install-check
rm -rf "$work"/{repository,programs,clone,builder,packages}
git init --quiet --bare --initial-branch=main "$work/repository"
snapshot=(git --git-dir="$work/repository" --work-tree=. -c user.name=test -c user.email=test@invalid)
git ls-files -z --cached --others --exclude-standard |
    "${snapshot[@]}" update-index -z --add --remove --stdin
"${snapshot[@]}" commit --quiet --no-gpg-sign --no-verify --message "The working tree"

export REPOSITORY_URL=file://$work/repository
export CARGO_INSTALL_ROOT=$work/programs PATH=$work/programs/bin:$PATH
# The builds share their dependencies, and a later run finds them there.
export CARGO_TARGET_DIR=$work/target
if [[ ${PROFILE:-} == quick ]]; then
    export CMAKE_BUILD_TYPE=Debug CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0
fi
job=(python3 cmake/run_job.py --timeout=3600)

oldest=$(scripts/toolchain.sh python3.11) newest=$(scripts/toolchain.sh python3.13)
"${job[@]}" -- env -u BUILD PATH="$oldest/bin:$PATH" \
    python3 unit-tests/install/follow.py docs/installing.md --only='With pip'
git clone --quiet "$REPOSITORY_URL" "$work/clone"
"$newest/bin/python" -m venv "$work/builder"
"$work/builder/bin/python" -m pip install --quiet build
# This makes an sdist, and the wheel from that.
"${job[@]}" -- env -u BUILD "$work/builder/bin/python" -m build -o "$work/packages" "$work/clone"
"${job[@]}" -- unit-tests/install/wheel/check.sh "$work/packages" "$oldest/bin/python" 'numpy<2'
"${job[@]}" -- unit-tests/install/wheel/check.sh "$work/packages" "$newest/bin/python" 'numpy>=2'
[[ ${1:-} != pip ]] || exit 0

"${job[@]}" --env=REPOSITORY_URL="$REPOSITORY_URL" \
    --match='direct=1600 ring=1600 fabric=1600 ' --match=', verified$' --match='^100% tests passed' \
    -- python3 unit-tests/install/follow.py docs/installing.md --only='From a git URL'
[[ $(cd "$work/programs/bin" && echo *) == "oshrun symheap" ]] ||
    die "cargo install must install oshrun and symheap, and nothing else"
