# symheap inside a user's project, through FetchContent or add_subdirectory. It is built while that
# project is configured, and then found as an installed one is, so the targets are the same.
project(symheap LANGUAGES C)

set(profile release)
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(profile quick)
endif()
set(target "${PROJECT_BINARY_DIR}/target")
if(DEFINED ENV{CARGO_TARGET_DIR})
  set(target "$ENV{CARGO_TARGET_DIR}")
endif()

message(STATUS "Building symheap with Cargo")
execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env "BUILD=${PROJECT_BINARY_DIR}" "CARGO_TARGET_DIR=${target}"
          PROFILE=${profile} "CC=${CMAKE_C_COMPILER}" scripts/stage.sh
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMAND_ERROR_IS_FATAL ANY)

include("${PROJECT_BINARY_DIR}/prefix/lib/cmake/symheap/symheap-config.cmake")
get_directory_property(imported IMPORTED_TARGETS)
set_property(TARGET ${imported} PROPERTY IMPORTED_GLOBAL TRUE)

# The user's installed programs need the library, and a launcher. They do not need the trees that
# stand in for vendors' libraries, which could overwrite the real ones.
install(DIRECTORY "${PROJECT_BINARY_DIR}/prefix/" DESTINATION . USE_SOURCE_PERMISSIONS
        REGEX "/prefix/(nvshmem|ishmem|lib/symheap/compat)$" EXCLUDE)
