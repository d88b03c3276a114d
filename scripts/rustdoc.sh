#!/usr/bin/env bash
# rustdoc checks the error code of a compile_fail example only when it takes itself for a nightly.
# Setting this for Cargo as a whole would rebuild the dependencies.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
