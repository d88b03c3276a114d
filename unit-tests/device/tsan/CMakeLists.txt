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
set(crate consumer.rs descriptor.rs ring/consumer.rs ring/layout.rs ring/sync.rs)
configure_file(consumer.rs consumer.rs COPYONLY)
foreach(file descriptor.rs ring/consumer.rs ring/layout.rs ring/sync.rs)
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

function(add_tsan_program name)
  symheap_add_program(${name} PLATFORM cxx SOURCES producers.cpp FLAGS -g -fsanitize=thread ${ARGN}
                      LINK "${here}/libconsumer.a" DEPENDS device-tsan-consumer "${here}/libconsumer.a")
endfunction()

add_tsan_program(device-tsan)
symheap_add_test(device-tsan PES 1 LAUNCHER none REJECT ThreadSanitizer)

# The same with one ordering of the shipped ring.hpp made relaxed, which must be reported as a race.
function(add_weakened name pattern)
  set(headers "${SYMHEAP_PREFIX}/include")
  file(GLOB_RECURSE files RELATIVE "${headers}" CONFIGURE_DEPENDS "${headers}/symheap/*")
  list(REMOVE_ITEM files symheap/device/ring.hpp)
  foreach(file IN LISTS files)
    configure_file("${headers}/${file}" ${name}/${file} COPYONLY)
  endforeach()
  copy_edited("${headers}/symheap/device/ring.hpp" "${here}/${name}/symheap/device/ring.hpp"
              "Order::(release|acquire)(, ${pattern})" "Order::relaxed\\2")
  add_tsan_program(device-tsan-weak-${name} "-I${here}/${name}")
  symheap_add_failure_test(device-tsan-weak-${name} PES 1 LAUNCHER none STATUS 66
                           ENV TSAN_OPTIONS=halt_on_error=1 MATCH "WARNING: ThreadSanitizer: data race")
endfunction()

add_weakened(stamp "Scope::system>.&slot.ticket..stamp")
add_weakened(position "Scope::system>.position")
add_weakened(cache "Scope::device>.cache, fresh")
