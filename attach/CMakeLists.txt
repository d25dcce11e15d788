# One static library a folder. A folder uses only those that it names, and they stand above it.
function(heapattach_component name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c ${name}/${CMAKE_SYSTEM_PROCESSOR}/*.c)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

heapattach_component(base bsd)
