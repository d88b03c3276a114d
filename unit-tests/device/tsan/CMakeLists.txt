# ThreadSanitizer over both ends of a ring: the shipped headers and the proxy's own consumer.
find_program(SYMHEAP_RUSTC rustc HINTS ENV CARGO_HOME "$ENV{HOME}/.cargo" PATH_SUFFIXES bin REQUIRED)
set(here "${CMAKE_CURRENT_BINARY_DIR}")

# Copies a file with every match of `pattern` replaced. There must be one.
function(copy_edited from to pattern replacement)
  file(READ "${from}" text)
  if(NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "${from} no longer matches '${pattern}'; update ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  string(REGEX REPLACE "${pattern}" "${replacement}" text "${text}")
  file(CONFIGURE OUTPUT "${to}" CONTENT "@text@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${from}")
endfunction()

# The consumer's crate: the proxy's ring, less the modules that need the whole engine.
set(proxy "${PROJECT_SOURCE_DIR}/proxy/src")
set(crate consumer.rs descriptor.rs ring/consumer.rs ring/layout.rs ring/marks.rs ring/slot.rs ring/sync.rs)
configure_file(consumer.rs consumer.rs COPYONLY)
foreach(file descriptor.rs ring/consumer.rs ring/layout.rs ring/marks.rs ring/slot.rs ring/sync.rs)
  configure_file("${proxy}/${file}" ${file} COPYONLY)
endforeach()
list(TRANSFORM crate PREPEND "${here}/")

# The C++ compiler's runtime serves both languages. RUSTC_BOOTSTRAP lets a stable rustc take -Z.
set(rustc "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS RUSTC_BOOTSTRAP=1
          "${SYMHEAP_RUSTC}" --edition=2024)
add_custom_command(OUTPUT "${here}/libconsumer.a"
  COMMAND ${rustc} --crate-type=proc-macro "${CMAKE_CURRENT_SOURCE_DIR}/bytemuck.rs"
  COMMAND ${rustc} --crate-type=staticlib -O -g -Cpanic=abort
          -Zsanitizer=thread -Zexternal-clangrt -Cunsafe-allow-abi-mismatch=sanitizer
          --extern bytemuck=libbytemuck.so consumer.rs
  DEPENDS ${crate} bytemuck.rs
  VERBATIM)
add_custom_target(device-tsan-consumer DEPENDS "${here}/libconsumer.a")

# Builds `source` against a copy of the shipped headers in which each thread has a state of its own,
# so that one process can hold several PEs. With a `header` and a `pattern`, the orderings there
# that precede the pattern are relaxed, which must be reported as a race.
function(add_tsan_test name source)
  set(headers "${SYMHEAP_PREFIX}/include/symheap")
  set(copy "${here}/${name}/symheap")
  file(GLOB_RECURSE files RELATIVE "${headers}" CONFIGURE_DEPENDS "${headers}/*")
  foreach(file IN LISTS files)
    if(file STREQUAL "device/platform_host.hpp")
      copy_edited("${headers}/${file}" "${copy}/${file}" "inline (const State .state_pointer)"
                  "inline thread_local \\1")
    elseif(ARGC GREATER 2 AND file STREQUAL "device/${ARGV2}")
      copy_edited("${headers}/${file}" "${copy}/${file}" "Order::(release|acquire)(${ARGV3})"
                  "Order::relaxed\\2")
    else()
      configure_file("${headers}/${file}" "${copy}/${file}" COPYONLY)
    endif()
  endforeach()
  symheap_add_program(${name} PLATFORM cxx SOURCES ${source}
                      FLAGS -O1 -g1 -fsanitize=thread "-I${here}/${name}"
                      LINK "${here}/libconsumer.a" DEPENDS device-tsan-consumer "${here}/libconsumer.a")
  if(ARGC GREATER 2)
    symheap_add_failure_test(${name} PES 1 LAUNCHER none STATUS 66 ENV TSAN_OPTIONS=halt_on_error=1
                             MATCH "WARNING: ThreadSanitizer: data race")
  else()
    symheap_add_test(${name} PES 1 LAUNCHER none REJECT ThreadSanitizer)
  endif()
endfunction()

add_tsan_test(device-tsan producers.cpp)
add_tsan_test(device-tsan-weak-slot producers.cpp slot.hpp ">.half.words")
add_tsan_test(device-tsan-weak-position producers.cpp ring.hpp ", Scope::system>.position")
add_tsan_test(device-tsan-weak-cache producers.cpp ring.hpp ", Scope::device>.cache, fresh")

add_tsan_test(device-tsan-job job.cpp)
add_tsan_test(device-tsan-weak-exchange job.cpp exchange.hpp ", Scope::system>.word")
add_tsan_test(device-tsan-weak-wait job.cpp waits.hpp ">.static_cast")
add_tsan_test(device-tsan-weak-inbox job.cpp inbox.hpp ", Scope::system>.&shared_of.inbox..applied")
