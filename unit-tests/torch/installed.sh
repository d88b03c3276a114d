#!/usr/bin/env bash
# Runs a script with the wheel, installed in a venv over the Python that has PyTorch.
# Usage: installed.sh PYTHON WHEEL_FOLDER SCRIPT
set -euo pipefail
unset PYTHONPATH
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python=$folder/venv/bin/python

"$1" -m venv --without-pip "$folder/venv"
# --system-site-packages would miss a PyTorch that is in a venv itself.
"$1" -c 'import site; print(*site.getsitepackages(), sep="\n")' \
    >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
python3 -m pip --python "$python" install --quiet --disable-pip-version-check --no-index --no-deps \
    --ignore-installed "$2"/*.whl
"$python" "$3"
