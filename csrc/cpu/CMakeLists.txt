# Sets `result` to the include folder that has `header`: an installed one if its `probe` file matches `recent`, else
# `folder` in a Python package, which is not imported.
function(legato_find_header result header probe recent package folder)
  find_path(${result}_INSTALLED "${header}")
  if(${result}_INSTALLED)
    file(STRINGS "${${result}_INSTALLED}/${probe}" matches REGEX "${recent}")
    if(matches)
      set(${result} "${${result}_INSTALLED}" PARENT_SCOPE)
      return()
    endif()
  endif()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util; print(importlib.util.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE home OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${home}/${folder}/${header}")
    message(FATAL_ERROR "Found no recent ${header}: install it, or the build requirements in pyproject.toml")
  endif()
  set(${result} "${home}/${folder}" PARENT_SCOPE)
endfunction()

legato_find_header(LEGATO_XSIMD xsimd/xsimd.hpp xsimd/config/xsimd_config.hpp "VERSION_MAJOR +1[3-9]" pythran .)
legato_find_header(LEGATO_DLPACK dlpack/dlpack.h dlpack/dlpack.h "DLPackExchangeAPI" tvm_ffi include)

find_package(Threads REQUIRED)
file(GLOB planner_sources CONFIGURE_DEPENDS *.cpp ../codegen/*.cpp ../tensor/*.cpp)
add_library(legato_native STATIC ${planner_sources})
target_include_directories(legato_native PUBLIC "${PROJECT_SOURCE_DIR}/csrc")
target_include_directories(legato_native SYSTEM INTERFACE "${LEGATO_DLPACK}")
target_link_libraries(legato_native PUBLIC Threads::Threads)

# Compiles the kernels into the namespace `isa`, with the remaining arguments as flags.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
set_source_files_properties(kernels/conversions.cpp kernels/discrete.cpp kernels/indices.cpp kernels/tiles.cpp
                            kernels/masked_store.cpp kernels/twisters.cpp PROPERTIES COMPILE_OPTIONS -O3)
# On x86, GCC interleaves the long chains of several vectors only if it is asked to, which pays with 32 registers.
set(is_avx512 "$<STREQUAL:$<TARGET_PROPERTY:NAME>,legato_avx512>")
set_source_files_properties(kernels/attention.cpp kernels/elementwise.cpp PROPERTIES COMPILE_OPTIONS
                            "$<$<AND:$<CXX_COMPILER_ID:GNU>,${is_avx512}>:-fschedule-insns>")
function(legato_add_kernels isa)
  add_library(legato_${isa} OBJECT ${kernel_sources})
  target_include_directories(legato_${isa} PRIVATE "${PROJECT_SOURCE_DIR}/csrc")
  target_include_directories(legato_${isa} SYSTEM PRIVATE "${LEGATO_XSIMD}")
  target_compile_definitions(legato_${isa} PRIVATE LEGATO_ISA=${isa})
  target_compile_options(legato_${isa} PRIVATE -fno-math-errno ${ARGN})
  target_sources(legato_native PRIVATE $<TARGET_OBJECTS:legato_${isa}>)
endfunction()

legato_add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(legato_native PRIVATE LEGATO_X86_KERNELS)
  legato_add_kernels(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
  # GCC 12 warns about the undefined vectors in its own AVX-512 header.
  legato_add_kernels(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mtune=skylake
                     -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

find_package(GTest QUIET)
file(GLOB test_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/native/*.cpp")
if(GTest_FOUND AND test_sources AND NOT SKBUILD)
  enable_testing()
  add_executable(legato_native_tests ${test_sources})
  target_compile_options(legato_native_tests PRIVATE -O1)
  target_link_libraries(legato_native_tests PRIVATE legato_native GTest::gtest_main)
  add_test(NAME legato_native_tests COMMAND legato_native_tests)
endif()
