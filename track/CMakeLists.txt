file(GLOB TRACK_SOURCES CONFIGURE_DEPENDS */*.c)
set(TRACK_SOURCES ${TRACK_SOURCES} PARENT_SCOPE)

# The command's copy. The library compiles the same sources with flags of its own.
add_library(track STATIC ${TRACK_SOURCES})
target_link_libraries(track PRIVATE sanitizers)
