# Builds lipv with cargo, and installs it. FetchContent, add_subdirectory and find_package all give
# lipv::lipv (shared), lipv::lipv_static, and lipv_FORTRAN_SOURCE, the module to compile.
cmake_minimum_required(VERSION 3.18)
file(STRINGS Cargo.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(lipv VERSION ${version} LANGUAGES NONE)
file(STRINGS build.rs abi_version REGEX "^const ABI_VERSION")
string(REGEX MATCH "[0-9.]+" abi_version "${abi_version}")

set(LIPV_CARGO_BUILD "cargo build" CACHE STRING "The command that builds a Rust package")
set(LIPV_RUST_TARGET "" CACHE STRING "Rust's name for the target, if that is not this machine")
set(LIPV_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(LIPV_TOOL_PREFIX "" CACHE STRING "What the names of the target's ld, objcopy and ar start with")
if(NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  message(FATAL_ERROR "The folder for libraries must be relative to the prefix, such as lib64")
endif()

# What cargo calls each file, the name that programs load, and what a static link needs besides.
set(static liblipv.a)
set(shared_folder "${CMAKE_INSTALL_LIBDIR}")
if(WIN32)
  set(shared lipv.dll)
  set(loaded lipv.dll)
  set(shared_folder bin)
  set(import liblipv.dll.a)
  if(LIPV_RUST_TARGET MATCHES "msvc$" OR (NOT LIPV_RUST_TARGET AND NOT MINGW))
    set(import lipv.dll.lib)
    set(static lipv.lib)
  endif()
  set(system_libraries ntdll userenv ws2_32 dbghelp)
elseif(APPLE)
  set(shared liblipv.dylib)
  set(loaded liblipv.${abi_version}.dylib)
  set(soname "@rpath/${loaded}")
else()
  set(shared liblipv.so)
  set(loaded liblipv.so.${abi_version})
  set(soname ${loaded})
  set(system_libraries pthread dl m)
  # Idle threads run lipv's code, so a plug-in that contains it must never be unmapped.
  set(static_options -Wl,-z,nodelete)
endif()

separate_arguments(build UNIX_COMMAND "${LIPV_CARGO_BUILD}")
if(LIPV_RUST_TARGET)
  list(APPEND build --target ${LIPV_RUST_TARGET})
endif()
# cargo-zigbuild takes a version of glibc after the target's name.
string(REGEX REPLACE "\\.[0-9.]+$" "" triple "${LIPV_RUST_TARGET}")
set(release "${LIPV_TARGET_DIR}/${triple}/release")
set(built "${PROJECT_BINARY_DIR}/libraries")
file(MAKE_DIRECTORY "${built}")

# Cargo knows what is stale, so it is always asked.
add_custom_target(lipv_cargo
  COMMAND ${build} --release --locked --target-dir "${LIPV_TARGET_DIR}"
  BYPRODUCTS "${release}/${shared}" "${release}/${static}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)

set(outputs "${built}/${loaded}" "${built}/${static}")
set(copy "${CMAKE_COMMAND}" -E copy)
set(steps COMMAND ${copy} "${release}/${shared}" "${built}/${loaded}")
if(import)
  list(APPEND outputs "${built}/${import}")
  list(APPEND steps COMMAND ${copy} "${release}/${import}" "${built}")
endif()
# Cargo's archive exports all of Rust's runtime, which would clash with another Rust library's.
# Only the tools for ELF can hide that.
if(static_options)
  foreach(tool ld objcopy ar)
    find_program(LIPV_${tool} NAMES ${LIPV_TOOL_PREFIX}${tool} REQUIRED)
  endforeach()
  file(READ include/lipv.h header)
  string(REGEX MATCHALL "[ *]lipv_[a-z0-9_]+\\(" exports "${header}")
  list(TRANSFORM exports REPLACE "^.(.*).$" "--undefined=\\1")
  list(APPEND steps
    COMMAND "${LIPV_ld}" -r --gc-sections ${exports} "${release}/${static}" -o lipv.o
    COMMAND "${LIPV_objcopy}" --strip-debug -R .llvmbc -R .llvmcmd -R .group
            --wildcard --keep-global-symbol=lipv_* lipv.o
    COMMAND "${LIPV_ar}" rcs "${built}/${static}" lipv.o)
else()
  list(APPEND steps COMMAND ${copy} "${release}/${static}" "${built}")
endif()
add_custom_command(OUTPUT ${outputs} ${steps} DEPENDS "${release}/${shared}" VERBATIM)
add_custom_target(lipv_libraries ALL DEPENDS ${outputs})
add_dependencies(lipv_libraries lipv_cargo)

# One file defines the targets, for this build and for an installation.
set(lipv_SHARED_DIR "${built}")
set(lipv_LIBRARY_DIR "${built}")
set(lipv_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")
configure_file(packaging/lipvTargets.cmake.in lipvTargets.cmake @ONLY)
include("${PROJECT_BINARY_DIR}/lipvTargets.cmake")
add_dependencies(lipv::lipv lipv_libraries)
add_dependencies(lipv::lipv_static lipv_libraries)

# A wheel holds the shared library alone.
if(SKBUILD)
  install(PROGRAMS "${built}/${loaded}" DESTINATION lipv RENAME ${shared})
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/lipv")
configure_package_config_file(packaging/lipvConfig.cmake.in lipvConfig.cmake
  INSTALL_DESTINATION "${package_folder}" PATH_VARS shared_folder CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(lipvConfigVersion.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
# pkg-config's paths are relative to its file too, so that the tree can be moved.
file(RELATIVE_PATH up "/${CMAKE_INSTALL_LIBDIR}" /)
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE private_flags)
string(JOIN " " private_flags ${private_flags} ${static_options})
configure_file(packaging/lipv.pc.in lipv.pc @ONLY)

install(FILES include/lipv.h include/lipv.f90 DESTINATION include)
install(PROGRAMS "${built}/${loaded}" DESTINATION "${shared_folder}")
if(NOT WIN32)
  file(CREATE_LINK ${loaded} "${built}/${shared}" SYMBOLIC)
  set(import ${shared})
endif()
install(FILES "${built}/${import}" "${built}/${static}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${PROJECT_BINARY_DIR}/lipv.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
foreach(part Config ConfigVersion Targets)
  install(FILES "${PROJECT_BINARY_DIR}/lipv${part}.cmake" DESTINATION "${package_folder}")
endforeach()
install(FILES LICENSE DESTINATION share/doc/lipv)
