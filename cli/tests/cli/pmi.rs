//! The PMI-1 server, seen from the wire.

use crate::harness::*;

#[test]
fn replies_have_hydras_form() {
    let script = r#"
        for request in "init pmi_version=1 pmi_subversion=1" get_maxes get_appnum \
            get_universe_size "get kvsname=k key=PMI_process_mapping" "get kvsname=k key=x" \
            barrier_in finalize
        do pmi $request; [ $PMI_RANK != 0 ] || echo "$reply"; done"#;
    let expected = [
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "cmd=appnum appnum=0",
        "cmd=universe_size size=3",
        "cmd=get_result rc=0 msg=success value=(vector,(0,1,3))",
        "cmd=get_result rc=-1 msg=key_x_not_found value=unknown",
        "cmd=barrier_out",
        "cmd=finalize_ack",
    ];
    assert_eq!(run(&mut job(3, script)).quiet(0).lines(), expected);
}

#[test]
fn many_pes_exchange_values_and_go_on_with_the_socket_closed() {
    let script = r#"
        pmi get_my_kvsname; name=${reply#* }
        pmi put $name key=k$PMI_RANK value=v=$PMI_RANK; barrier
        next=$(((PMI_RANK + 1) % PMI_SIZE))
        pmi get $name key=k$next; got=${reply#*value=}; barrier
        echo cmd=finalize >&$PMI_FD; eval "exec $PMI_FD>&-"
        [ "$got" = v=$next ] && echo right"#;
    assert_eq!(run(&mut job(192, script)).quiet(0).lines(), ["right"; 192]);
}

#[test]
fn an_error_before_init_stays_one_message() {
    // The PEs whose put is refused wait to be ended, and a PE that has no error waits in a barrier.
    let script = r#"
        [ $PMI_RANK = 3 ] && barrier
        pmi put kvsname=k key=error value=$PMI_RANK
        case $reply in *rc=0*) echo "symheap: bad setting" >&2; exit 1;; esac
        exec sleep 600"#;
    run(&mut job(4, script)).says(1, "bad setting");
}

#[test]
fn a_pe_that_can_never_join_a_barrier_is_named() {
    for (desertion, status, what) in [
        ("exit 0", 1, "PE 1 exited with status 0 while"),
        ("exit 7", 7, "PE 1 exited with status 7 while"),
        ("sleep 600 & exit 0", 1, "PE 1 exited with status 0 while"),
        ("pmi finalize; exec sleep 600", 1, "PE 1 left PMI while"),
    ] {
        let script = format!("if [ $PMI_RANK = 1 ]; then {desertion}; fi; barrier");
        run(&mut job(3, &script)).says(status, what);
    }
}

#[test]
fn so_is_one_that_left_before_the_others_arrived() {
    let script = r#"
        if [ $PMI_RANK = 1 ]; then pmi put key=pid value=$$; barrier; exit 0; fi
        barrier; pmi get key=pid
        while kill -0 ${reply#*value=} 2>/dev/null; do :; done
        barrier"#;
    run(&mut job(2, script)).says(1, "PE 1 exited with status 0 while");
}

#[test]
fn abort_and_nonsense_end_the_job() {
    for (request, status, what) in [
        ("pmi abort exitcode=9", 9, "PE 1 aborted the job with status 9"),
        ("pmi spawn", 1, "PE 1 sent the PMI request \"cmd=spawn\""),
        ("head -c 9999 /dev/zero >&$PMI_FD", 1, "PE 1 sent a PMI request of over"),
        ("yes cmd=get_maxes 2>&- >&$PMI_FD", 1, "PE 1 does not read"),
    ] {
        let script = format!("[ $PMI_RANK = 1 ] && {request}; exec sleep 600");
        run(&mut job(2, &script)).says(status, what);
    }
}
