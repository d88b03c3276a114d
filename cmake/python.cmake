# The function that registers a job of Python PEs.

# symheap_add_python_test(<name> SCRIPT <file> [NEEDS <variable>] [ARGS <argument>...]
#                         [ENV <NAME=value>...] <options of symheap_add_test>...)
#
# Runs the script on the package in SYMHEAP_PYTHON. NEEDS names the variable that holds a folder of
# further packages, by default SYMHEAP_NUMPY2. If either is empty the test shows as skipped.
function(symheap_add_python_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SCRIPT;NEEDS" "ARGS;ENV;MATCH;REJECT;PES;ROUTES")
  _symheap_default(arg_NEEDS SYMHEAP_NUMPY2)
  _symheap_default(arg_ROUTES one two each)
  if(NOT SYMHEAP_PYTHON OR NOT ${arg_NEEDS})
    symheap_add_skipped_test(${name} "SYMHEAP_PYTHON or ${arg_NEEDS} is not set")
    return()
  endif()
  cmake_path(ABSOLUTE_PATH arg_SCRIPT)
  symheap_add_test(${name} PROGRAM python ${arg_UNPARSED_ARGUMENTS} PES ${arg_PES} ROUTES ${arg_ROUTES}
    ARGS -B "${arg_SCRIPT}" ${arg_ARGS} MATCH ${arg_MATCH} REJECT ${arg_REJECT}
    ENV "PYTHONPATH=${SYMHEAP_PYTHON}:${${arg_NEEDS}}" ${arg_ENV})
endfunction()

add_custom_target(python)
set_target_properties(python PROPERTIES SYMHEAP_FILE "${Python3_EXECUTABLE}")
