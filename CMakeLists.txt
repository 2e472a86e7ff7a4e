cmake_minimum_required(VERSION 3.22)
project(legato LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-strict-aliasing)

option(LEGATO_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer, for scripts/test-sanitized" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The tensor IR and the kernels, with no Python in them.
add_subdirectory(csrc/cpu)

file(GLOB core_sources CONFIGURE_DEPENDS
     csrc/adapter/*.cpp csrc/base/*.cpp csrc/bytecode/*.cpp csrc/compat/*.cpp csrc/driver/*.cpp csrc/graph/*.cpp
     csrc/guard/*.cpp csrc/interp/*.cpp csrc/loops/*.cpp csrc/lower/*.cpp csrc/numpy/*.cpp csrc/record/*.cpp
     csrc/region/*.cpp csrc/runtime/*.cpp csrc/stitch/*.cpp)
add_library(legato_core OBJECT ${core_sources})
target_include_directories(legato_core PUBLIC csrc)
set(LEGATO_BUILT_KERNELS "" CACHE FILEPATH "Another build's legato_native. The rest then compiles quickly, for tests")
if(LEGATO_BUILT_KERNELS)
  find_package(Threads REQUIRED)
  get_directory_property(dlpack_folder DIRECTORY csrc/cpu DEFINITION LEGATO_DLPACK)
  target_include_directories(legato_core SYSTEM PUBLIC "${dlpack_folder}")
  target_link_libraries(legato_core PUBLIC Python::Module "${LEGATO_BUILT_KERNELS}" Threads::Threads)
else()
  target_link_libraries(legato_core PUBLIC Python::Module legato_native)
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
# A free-threaded Python runs everything eagerly, so the extension need not switch the GIL back on.
nanobind_add_module(_core FREE_THREADED NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE legato_core ${CMAKE_DL_LIBS})
# csrc/base/threads.cpp says why.
target_link_options(_core PRIVATE "LINKER:--wrap=__gxx_personality_v0")

if(LEGATO_BUILT_KERNELS OR LEGATO_SANITIZE)
  target_precompile_headers(legato_core PRIVATE csrc/base/object.h <algorithm> <chrono> <deque> <functional> <map>
                            <memory> <optional> <unordered_map> <unordered_set> <vector>)
  file(GLOB compat_sources csrc/compat/*.cpp)
  set_source_files_properties(${compat_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  # Each of these folders is compiled as one file, so its private names must differ.
  foreach(folder driver loops lower record region runtime stitch)
    file(GLOB folder_sources csrc/${folder}/*.cpp)
    set_source_files_properties(${folder_sources} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
  set_target_properties(legato_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(nanobind_library _core LINK_LIBRARIES)
  list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
  set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  foreach(target legato_core _core ${nanobind_library})
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endif()

# Sanitized kernels take minutes to compile for each instruction set. So only one set is, and only for addresses.
if(LEGATO_SANITIZE)
  foreach(target legato_native legato_core _core ${nanobind_library})
    target_compile_options(${target} PRIVATE -O0 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined
                                             -fno-sanitize=vptr -fno-sanitize-recover=all)
  endforeach()
  set(kernels legato_baseline)
  if(TARGET legato_avx2)
    set(kernels legato_avx2)
  endif()
  target_compile_options(${kernels} PRIVATE -O1 -g1 -fsanitize=address)
  target_link_options(_core PRIVATE -fsanitize=address,undefined)
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION legato)
  add_subdirectory(licenses)
elseif(NOT LEGATO_SANITIZE)
  # A development build puts the extension beside the Python source, for PYTHONPATH=src.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/src/legato")
endif()
