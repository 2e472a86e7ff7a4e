add_library(legato_native INTERFACE)
