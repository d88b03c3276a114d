# The install tree and the manual's pages, as a new user meets them. What builds the library anew is
# left to `make install-check`.

# add_script_test(<name> [<run_job.py's option>...] -- <command>...)
function(add_script_test name)
  add_test(NAME ${name} COMMAND "${Python3_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/run_job.py"
                                --timeout=240 ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 270)
endfunction()

cmake_path(GET SYMHEAP_PREFIX PARENT_PATH build)
add_script_test(install -- "${CMAKE_CURRENT_LIST_DIR}/install.sh" "${build}")
add_script_test(install.make -- "${CMAKE_CURRENT_LIST_DIR}/make.sh")

# maturin compiles the module once more, which CI has no time for.
if(SYMHEAP_FULL)
  add_script_test(install.wheel.build "--env=BUILD=${build}" -- scripts/wheel.sh)
  add_script_test(install.wheel -- "${CMAKE_CURRENT_LIST_DIR}/wheel/check.sh" "${build}/wheel")
  set_tests_properties(install.wheel.build PROPERTIES
    FIXTURES_SETUP wheel WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(install.wheel PROPERTIES FIXTURES_REQUIRED wheel)
  symheap_run_early(install.wheel.build install.wheel)
endif()

set(follow "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/follow.py" "--prefix=${SYMHEAP_PREFIX}")
set(docs "${PROJECT_SOURCE_DIR}/docs")
add_script_test(install.manual -- ${follow} "${docs}/installing.md"
                --skip=Python "--skip=With pip" "--skip=From a git URL")
if(SYMHEAP_CUDA)
  add_script_test(install.tutorial "--env=PATH=$ENV{PATH}:${SYMHEAP_CUDA}/bin"
                  -- ${follow} "${docs}/tutorial.md")
else()
  add_script_test(install.tutorial -- ${follow} "${docs}/tutorial.md" "--skip=For a GPU")
  symheap_add_skipped_test(install.tutorial.cuda "SYMHEAP_CUDA is not set")
endif()
