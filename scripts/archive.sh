#!/usr/bin/env bash
# archive.sh ARCHIVE SHARED OBJECT...: makes a static library of the objects that shows only the
# symbols that the shared one exports. A program can then also link other Rust code, whose copy of
# the standard library has the same names as ours.
source "$(dirname "$0")/common.sh"
archive=$1 object=${1%.a}.o exports=${1%.a}.exports imports=${1%.a}.imports
tools=${CROSS_COMPILE:-}

"${tools}nm" --dynamic --defined-only --portability "$2" | cut -d ' ' -f 1 >"$exports"
mapfile -t roots < <(sed 's/^/--undefined=/' "$exports")
# GCC's runtime libraries refer weakly to these, and call them all once pthread_key_create is linked,
# as it is for us. In a static program, one that nothing else needs would be a null pointer.
threads=(pthread_{once,create,join,detach,self,key_{create,delete},{get,set}specific}
    pthread_mutex_{init,destroy,lock,trylock,unlock}
    pthread_cond_{init,destroy,wait,timedwait,signal,broadcast}
    pthread_rwlock_{{,try}{rd,wr}lock,unlock})
# Section groups are dissolved, or the program's link could drop ours for another library's group of
# the same name.
"${tools}ld" --relocatable --gc-sections --strip-debug --force-group-allocation \
    "${roots[@]}" "${threads[@]/#/--undefined=}" "${@:3}" -o "$object"
# Rust leaves bitcode in its objects, which the binutils' plugin for another LLVM would choke on.
"${tools}objcopy" --remove-section='.llvm*' "$object"
# ld keeps the undefined symbols of the sections that it discarded, and makes the weak ones strong.
# They are stripped, or the program's link would have to resolve them.
"${tools}nm" --undefined-only --portability "$object" | cut -d ' ' -f 1 >"$imports"
"${tools}objcopy" --keep-global-symbols="$exports" --strip-unneeded-symbols="$imports" \
    "${threads[@]/#/--keep-symbol=}" "$object"
rm -f "$archive"
"${tools}ar" crsD "$archive" "$object"
rm "$object" "$exports" "$imports"
