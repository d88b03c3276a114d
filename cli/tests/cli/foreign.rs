//! Programs that are built on another SHMEM or MPI. Empty libraries stand in for those.

use std::path::Path;

use crate::harness::*;

/// Builds `direct` and `indirect`, which are linked to `library`. Given an argument, each runs until
/// it is killed.
fn build(folder: &Path, library: &str) {
    let script = r#"
        cc -shared -xc /dev/null -o "$0"
        cc -shared -xc /dev/null -o libsolver.so -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. "-l:$0"
        echo 'int main(int count, char **words) { while (count > 1 && words) pause(); }' >main.c
        cc -include unistd.h -c main.c
        cc main.o -o direct -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. "-l:$0"
        cc main.o -o indirect -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -lsolver"#;
    run(shell(script).arg(library).current_dir(folder)).quiet(0);
}

fn oshrun(folder: &Path, arguments: &str) -> Finished {
    run(shell(&format!(r#"exec "$OSHRUN" {arguments}"#)).current_dir(folder))
}

#[test]
fn a_program_of_another_library_that_never_joins_is_named() {
    for library in ["liboshmem.so.40", "libsma.so.0", "libmpi_cray.so.12"] {
        let folder = scratch();
        build(folder.path(), library);
        for program in ["direct", "indirect"] {
            oshrun(folder.path(), &format!("-np 2 ./{program}"))
                .says(0, &format!("{program}\" is linked to {library}, which may have made each"));
        }
    }
}

#[test]
fn other_programs_get_no_word() {
    let folder = scratch();
    build(folder.path(), "libmpich.so.12");
    oshrun(folder.path(), "-np 1 ./direct").quiet(0);
    oshrun(folder.path(), "-np 2 hostname").quiet(0);
    oshrun(folder.path(), "-np 2 ls direct").quiet(0);
    let joins = "./direct stay & pmi init pmi_version=1; barrier; kill $!";
    run(job(2, joins).current_dir(&folder)).quiet(0);
    build(folder.path(), "libsmartcols.so.9");
    oshrun(folder.path(), "-np 2 ./direct").quiet(0);
}
