//! Compiles the stencil, and those functions of the C API that it names.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const SOURCES: [&str; 3] =
    ["examples/stencil/stencil.cpp", "examples/common.hpp", "examples/launch.hpp"];
const INCLUDES: [&str; 3] = ["ffi/include", "ffi/src", "device/include"];

fn main() -> io::Result<()> {
    let top = Path::new("../..");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    println!("cargo::rerun-if-changed=src/stencil.cpp");
    for input in SOURCES.iter().chain(&INCLUDES) {
        println!("cargo::rerun-if-changed={}", top.join(input).display());
    }

    // All the API's functions would take several times as long to compile as the stencil does.
    let sources = SOURCES.iter().map(|source| fs::read_to_string(top.join(source)));
    let text = sources.collect::<io::Result<String>>()?;
    symheap_generate::write(&out, |name| text.contains(name))?;

    let mut build = cc::Build::new();
    build.include(out.join("include")).includes(INCLUDES.map(|folder| top.join(folder)));
    // helpers.h has static functions that only the omitted routines call.
    build.debug(false).flag("-Wno-unused-function");
    build.clone().cpp(true).std("c++17").file("src/stencil.cpp").compile("stencil");
    // helpers.h finds the API's functions in one section.
    build.flag("-fno-function-sections").file(out.join("api.c")).compile("api");
    Ok(())
}
