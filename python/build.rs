//! Links the module to the library that is staged in `SYMHEAP_PREFIX`. Without that variable the
//! crate can be checked, but what is built cannot be imported.

fn main() {
    println!("cargo::rerun-if-env-changed=SYMHEAP_PREFIX");
    let Ok(prefix) = std::env::var("SYMHEAP_PREFIX") else { return };
    println!("cargo::rerun-if-changed=src/typed.cpp");
    println!("cargo::rerun-if-changed={prefix}/include");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-fvisibility=hidden")
        .include(format!("{prefix}/include"))
        .file("src/typed.cpp")
        .compile("typed");
    println!("cargo::rustc-link-search={prefix}/lib");
    println!("cargo::rustc-link-lib=dylib=symheap");
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/prefix/lib");
}
