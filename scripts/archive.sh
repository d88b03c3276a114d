#!/usr/bin/env bash
# archive.sh ARCHIVE SHARED OBJECT...: makes a static library of the objects that shows only the
# symbols that the shared one exports. A program can then also link other Rust code, whose copy of
# the standard library has the same names as ours.
source "$(dirname "$0")/common.sh"
archive=$1 object=${1%.a}.o exports=${1%.a}.exports imports=${1%.a}.imports
tools=${CROSS_COMPILE:-}

"${tools}nm" --dynamic --defined-only --portability "$2" | cut -d ' ' -f 1 >"$exports"
mapfile -t roots < <(sed 's/^/--undefined=/' "$exports")
# Section groups are dissolved, or the program's link could drop ours for another library's group of
# the same name.
"${tools}ld" --relocatable --gc-sections --strip-debug --force-group-allocation \
    "${roots[@]}" "${@:3}" -o "$object"
# Rust leaves bitcode in its objects, which the binutils' plugin for another LLVM would choke on.
"${tools}objcopy" --remove-section='.llvm*' "$object"
# ld keeps the undefined symbols of the sections that it discarded, and makes the weak ones strong.
# They are stripped, or the program's link would have to resolve them.
"${tools}nm" --undefined-only --portability "$object" | cut -d ' ' -f 1 >"$imports"
"${tools}objcopy" --keep-global-symbols="$exports" --strip-unneeded-symbols="$imports" "$object"
rm -f "$archive"
"${tools}ar" crsD "$archive" "$object"
rm "$object" "$exports" "$imports"
