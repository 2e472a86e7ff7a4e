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

add_library(legato_native INTERFACE)
target_include_directories(legato_native SYSTEM INTERFACE "${LEGATO_DLPACK}")
