# Who may join a job that starts by torchrun's variables, and what its start outlasts.

add_tool(network-python "${Python3_EXECUTABLE}")
set(cases only_the_same_secret_admits a_taken_port_is_passed_over the_setting_replaces_the_file
  only_several_machines_need_a_secret a_stopped_pe_0_is_waited_for a_cut_link_ends_the_start)
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
foreach(case another_user_has_a_job_of_their_own both_users_are_told_of_a_refusal
             a_shared_secret_does_not_make_two_users_one_node)
  if(user EQUAL 0)
    list(APPEND cases ${case})
  else()
    symheap_add_skipped_test(joining.${case} "only root can change user")
  endif()
endforeach()
foreach(case IN LISTS cases)
  symheap_add_test(joining.${case} PROGRAM network-python PES 1 LAUNCHER hosts ENV SYMHEAP_PROVIDER=
    ARGS "${CMAKE_CURRENT_LIST_DIR}/joining.py" "${network}" ${case} ${passes})
endforeach()
