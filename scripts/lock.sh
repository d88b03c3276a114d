#!/usr/bin/env bash
# lock.sh "TARGET..." COMMAND...: runs the command with the locks that those make targets need.
#
# Every run shares a lock on the checkout, which `clean` needs to itself. A run that uses $BUILD also
# has that folder to itself. The other runs only call Cargo, which has its own locks.
source "$(dirname "$0")/common.sh"

# lock --shared|--exclusive DESCRIPTOR FOLDER
lock() {
    local busy=75 status=0
    flock "$1" --nonblock --conflict-exit-code "$busy" "$2" || status=$?
    if ((status == busy)); then
        say "waiting for another make that is using $3"
        flock "$1" "$2"
    elif ((status != 0)); then
        # Some clusters' file systems have no locks.
        say "cannot lock $3, so run only one make at a time there"
    fi
}

checkout_mode=--shared uses_build=false
for target in $1; do
    case $target in
    clean) checkout_mode=--exclusive ;;
    check | cargo-test | loom | miri | simulate) ;;
    *) uses_build=true ;;
    esac
done

# The locks are on the folders themselves, so there is no file for `clean` to remove under a waiter.
exec {checkout_lock}<.
lock "$checkout_mode" "$checkout_lock" "$PWD"
exec {build_lock}</dev/null
if $uses_build; then
    mkdir -p "$build"
    exec {build_lock}<&- {build_lock}<"$build"
    lock --exclusive "$build_lock" "$build"
fi

# The command does not inherit the locks, or a daemon that it started would hold them for ever.
# It runs in the background so that SIGTERM can be passed on to it. There it would lose stdin and
# ignore Ctrl-C, so both are restored.
(trap - INT QUIT && HOLDS_LOCK=1 exec "${@:2}") <&0 {checkout_lock}<&- {build_lock}<&- &
trap 'kill $! 2>/dev/null; wait $!' TERM INT
wait $!
