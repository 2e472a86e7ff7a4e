# Puts the licences of what is compiled into the extension beside Legato's own, in the wheel's metadata. Those of xsimd
# and DLPack are kept in this folder, since their headers are installed without them.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; print(m.distribution('nanobind').read_text('licenses/LICENSE').strip())"
  OUTPUT_FILE "${CMAKE_CURRENT_BINARY_DIR}/nanobind.txt" COMMAND_ERROR_IS_FATAL ANY)

# nanobind carries robin-map, whose licence is the first comment of its header.
file(READ "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h" header)
string(FIND "${header}" "*/" end)
string(SUBSTRING "${header}" 0 ${end} comment)
string(REGEX REPLACE "^/\\*\\*|\n \\* ?" "\n" licence "${comment}")
string(STRIP "${licence}" licence)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt" "${licence}\n")

install(FILES "${CMAKE_CURRENT_BINARY_DIR}/nanobind.txt" "${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt"
        DESTINATION "${SKBUILD_METADATA_DIR}/licenses/licenses")
