#!/usr/bin/env bash
# Packs the staged tree, which works wherever it is unpacked.
source "$(dirname "$0")/common.sh"

version=$("$prefix/bin/symheap" --version)
name=symheap-${version##* }-linux-$(uname -m)
# The transform's flag S leaves the targets of symbolic links as they are.
tar --create --gzip --file "$build/$name.tar.gz" --directory "$prefix" \
    --transform "s|^\.|$name|S" --sort name --owner 0 --group 0 --numeric-owner --mode go=rX .
say "packed $build/$name.tar.gz"
