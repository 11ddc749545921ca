# Builds lipv with cargo, and installs it. FetchContent, add_subdirectory and find_package all give
# lipv::lipv (shared), lipv::lipv_static, and lipv_FORTRAN_SOURCE, the module to compile.
cmake_minimum_required(VERSION 3.18)
file(STRINGS Cargo.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(lipv VERSION ${version} LANGUAGES NONE)
# These are set only on some platforms, and a parent project may have variables of the same names.
foreach(name import soname system_libraries to)
  set(${name} "")
endforeach()
file(STRINGS build.rs abi_version REGEX "^const ABI_VERSION")
string(REGEX MATCH "[0-9.]+" abi_version "${abi_version}")

find_program(LIPV_CARGO cargo REQUIRED)
set(LIPV_CARGO_BUILD build CACHE STRING "Cargo's command that builds, with any options of its own")
set(LIPV_RUST_TARGET "" CACHE STRING "Rust's name for the target, if that is not this machine")
set(LIPV_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(LIPV_TOOL_PREFIX "" CACHE STRING "What the names of the target's ld, ar and other tools start with")
if(NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  message(FATAL_ERROR "The folder for libraries must be relative to the prefix, such as lib64")
endif()

# There is no target for a plain build, and there are two for a universal one.
set(targets ${LIPV_RUST_TARGET})
if(APPLE AND NOT targets)
  list(TRANSFORM CMAKE_OSX_ARCHITECTURES APPEND -apple-darwin OUTPUT_VARIABLE targets)
  list(TRANSFORM targets REPLACE "^arm64-" "aarch64-")
endif()
set(platform "${targets}")
if(NOT targets)
  execute_process(COMMAND "${LIPV_CARGO}" -vV OUTPUT_VARIABLE report
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  string(REGEX MATCH "host: [^\r\n]+" platform "${report}")
endif()

# What cargo calls each file, the name that programs load, and what a static link needs besides.
set(static liblipv.a)
set(shared_folder "${CMAKE_INSTALL_LIBDIR}")
if(platform MATCHES "-windows-")
  set(shared lipv.dll)
  set(loaded lipv.dll)
  set(shared_folder bin)
  set(import liblipv.dll.a)
  if(platform MATCHES "-msvc$")
    set(import lipv.dll.lib)
    set(static lipv.lib)
  endif()
  set(system_libraries ntdll userenv ws2_32 dbghelp)
elseif(platform MATCHES "-apple-")
  set(shared liblipv.dylib)
  set(loaded liblipv.${abi_version}.dylib)
  set(soname "@rpath/${loaded}")
else()
  set(shared liblipv.so)
  set(loaded liblipv.so.${abi_version})
  set(soname ${loaded})
  set(system_libraries pthread dl m)
endif()

separate_arguments(build NATIVE_COMMAND "${LIPV_CARGO_BUILD}")
list(PREPEND build "${LIPV_CARGO}")
if(APPLE AND CMAKE_OSX_DEPLOYMENT_TARGET)
  list(PREPEND build "${CMAKE_COMMAND}" -E env MACOSX_DEPLOYMENT_TARGET=${CMAKE_OSX_DEPLOYMENT_TARGET})
endif()
set(releases "${LIPV_TARGET_DIR}/release")
if(targets)
  list(TRANSFORM targets PREPEND --target= OUTPUT_VARIABLE options)
  list(APPEND build ${options})
  # cargo-zigbuild takes a version of glibc after the target's name.
  list(TRANSFORM targets REPLACE "\\.[0-9.]+$" "" OUTPUT_VARIABLE releases)
  list(TRANSFORM releases PREPEND "${LIPV_TARGET_DIR}/")
  list(TRANSFORM releases APPEND /release)
endif()
list(TRANSFORM releases APPEND /${shared} OUTPUT_VARIABLE cargo_shared)
list(TRANSFORM releases APPEND /${static} OUTPUT_VARIABLE cargo_static)
set(built "${PROJECT_BINARY_DIR}/libraries")
file(MAKE_DIRECTORY "${built}")

# Cargo knows what is stale, so it is always asked.
add_custom_target(lipv_cargo
  COMMAND ${build} --release --locked --target-dir "${LIPV_TARGET_DIR}"
  BYPRODUCTS ${cargo_shared} ${cargo_static}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)

# A command that takes cargo's file for each target, and then the file to write.
set(gather "${CMAKE_COMMAND}" -E copy)
if(targets MATCHES ";")
  find_program(LIPV_lipo NAMES ${LIPV_TOOL_PREFIX}lipo REQUIRED)
  set(gather "${LIPV_lipo}" -create)
  set(to -output)
endif()
set(outputs "${built}/${loaded}" "${built}/${static}")
set(steps COMMAND ${gather} ${cargo_shared} ${to} "${built}/${loaded}")
if(import)
  list(APPEND outputs "${built}/${import}")
  list(APPEND steps COMMAND ${gather} "${releases}/${import}" "${built}")
endif()
# Cargo's archive exports all of Rust's runtime, which would clash with another Rust library's, and
# imports all that the runtime might call. Only the tools for ELF can leave those out.
if(shared STREQUAL liblipv.so)
  foreach(tool ld objcopy ar)
    find_program(LIPV_${tool} NAMES ${LIPV_TOOL_PREFIX}${tool} REQUIRED)
  endforeach()
  file(READ include/lipv.h header)
  string(REGEX MATCHALL "[ *]lipv_[a-z0-9_]+\\(" exports "${header}")
  list(TRANSFORM exports REPLACE "^.(.*).$" "--undefined=\\1")
  list(APPEND steps
    COMMAND "${LIPV_ld}" -r --gc-sections ${exports} ${cargo_static} -o lipv.o
    COMMAND "${LIPV_objcopy}" --strip-debug -R .llvmbc -R .llvmcmd -R .group
            --wildcard --keep-global-symbol=lipv_* lipv.o
    COMMAND "${LIPV_objcopy}" --strip-unneeded lipv.o
    COMMAND "${LIPV_ar}" rcs "${built}/${static}" lipv.o)
else()
  list(APPEND steps COMMAND ${gather} ${cargo_static} ${to} "${built}/${static}")
endif()
add_custom_command(OUTPUT ${outputs} ${steps} DEPENDS ${cargo_shared} VERBATIM)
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
write_basic_package_version_file(any_newer.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
file(READ "${PROJECT_BINARY_DIR}/any_newer.cmake" any_newer)
configure_file(packaging/lipvConfigVersion.cmake.in lipvConfigVersion.cmake @ONLY)
# pkg-config's paths are relative to its file too, so that the tree can be moved.
file(RELATIVE_PATH up "/${CMAKE_INSTALL_LIBDIR}" /)
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE private_flags)
string(JOIN " " private_flags ${private_flags})
configure_file(packaging/lipv.pc.in lipv.pc @ONLY)

install(FILES include/lipv.h include/lipv.f90 DESTINATION include)
install(PROGRAMS "${built}/${loaded}" DESTINATION "${shared_folder}")
if(soname)
  file(CREATE_LINK ${loaded} "${built}/${shared}" SYMBOLIC)
  set(import ${shared})
endif()
install(FILES "${built}/${import}" "${built}/${static}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${PROJECT_BINARY_DIR}/lipv.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
foreach(part Config ConfigVersion Targets)
  install(FILES "${PROJECT_BINARY_DIR}/lipv${part}.cmake" DESTINATION "${package_folder}")
endforeach()
install(FILES LICENSE DESTINATION share/doc/lipv)
