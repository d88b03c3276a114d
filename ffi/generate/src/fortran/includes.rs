//! `shmem.fh` and its kin. Statements stay in columns 7 to 72, so they are valid in both forms of
//! source.

/// The constants that Fortran has, after `SHMEM_`, but for the vendor's string.
const CONSTANTS: &str = "MAJOR_VERSION MINOR_VERSION MAX_NAME_LEN \
    CMP_EQ CMP_NE CMP_GT CMP_GE CMP_LT CMP_LE REDUCE_MIN_WRKDATA_SIZE SYNC_VALUE SYNC_SIZE \
    BARRIER_SYNC_SIZE BCAST_SYNC_SIZE REDUCE_SYNC_SIZE COLLECT_SYNC_SIZE ALLTOALL_SYNC_SIZE \
    ALLTOALLS_SYNC_SIZE";

const EXTENSIONS: &str = "! The extensions need no constants. Programs declare SHMEMX_WTIME\n\
    ! themselves, as DOUBLE PRECISION.\n";

/// The value that the C header gives `SHMEM_<name>`.
fn value<'a>(header: &'a str, name: &str) -> &'a str {
    let start = format!("#define SHMEM_{name} ");
    let text = header.lines().find_map(|line| line.strip_prefix(&start)).expect("a C constant");
    text.strip_prefix("SHMEM_").map_or(text, |other| value(header, other))
}

/// The files' paths and texts, given the text of `shmem.h`.
pub fn files(header: &str) -> [(&'static str, String); 4] {
    let constants = CONSTANTS.split(' ').map(|name| {
        let number: u32 = value(header, name).trim_end_matches('L').parse().expect("a number");
        // A long is two integers, and `aligned` may skip one. An even size keeps COMMON aligned.
        let number = if name.ends_with("SYNC_SIZE") { 2 * number + 2 } else { number };
        format!("      INTEGER, PARAMETER :: SHMEM_{name} = {number}\n")
    });
    let uses = CONSTANTS.split(' ').map(|name| format!("        INTEGER {name}(SHMEM_{name})\n"));
    let text = include_str!("shmem.fh")
        .replace("@CONSTANTS@\n", &String::from_iter(constants))
        .replace("@USES@\n", &String::from_iter(uses))
        .replace("@VENDOR@", value(header, "VENDOR_STRING"));
    // A module needs EXTERNAL, and so does -Wall. But BLOCK DATA forbids it, and old programs, which
    // include the file in mpp/, give pSync its first value there.
    [
        ("shmem.fh", text.replace("@EXTERNAL@", ", EXTERNAL")),
        ("mpp/shmem.fh", text.replace("@EXTERNAL@", "")),
        ("shmemx.fh", EXTENSIONS.into()),
        ("mpp/shmemx.fh", EXTENSIONS.into()),
    ]
}
