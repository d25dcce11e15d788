file(GLOB sources CONFIGURE_DEPENDS *.c ${CMAKE_SYSTEM_PROCESSOR}/*.S)
add_library(heapattach_library SHARED ${sources} ${TRACK_SOURCES})
set_target_properties(heapattach_library PROPERTIES
  OUTPUT_NAME heapattach VERSION ${PROJECT_VERSION} SOVERSION 1 C_VISIBILITY_PRESET hidden
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_definitions(heapattach_library PRIVATE HEAPATTACH_BUILDING_LIBRARY)

# Hardening would import symbols that an older glibc lacks. A hook that starts within a cache line is slower.
target_compile_options(heapattach_library PRIVATE
  -O2 -falign-functions=64 -fasynchronous-unwind-tables -fno-stack-protector -U_FORTIFY_SOURCE -fno-plt -fno-strict-aliasing)

# Before glibc 2.40, a TLS access can reach malloc while its caller still has values in vector registers.
set(hook_sources ${sources} ${TRACK_SOURCES})
list(FILTER hook_sources EXCLUDE REGEX "/lone_writer\\.c$|/drain/|\\.S$")
set_property(SOURCE ${hook_sources} APPEND PROPERTY COMPILE_OPTIONS -mgeneral-regs-only)
set_property(SOURCE string.c APPEND PROPERTY COMPILE_OPTIONS -ffreestanding)

# initfirst: a preloaded library must be recording before any other constructor allocates.
target_link_options(heapattach_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic LINKER:--build-id
  LINKER:-z,now,-z,relro,-z,nodelete,-z,initfirst,-z,noexecstack,-z,defs)
