#!/usr/bin/env bash
# manual.sh PAGE FOLDER: runs the commands that a page has from its section on networks onward,
# with the programs of that folder.
set -euo pipefail
# shellcheck disable=SC2016  # The backquotes are Markdown's.
commands=$(sed -n '/^## Networks/,$p' "$1" | sed -n '/^```sh$/,/^```$/{/^```/!p}')
unset "${!PMI_@}"
PATH=$2:$PATH exec bash -euxo pipefail -c "$commands"
