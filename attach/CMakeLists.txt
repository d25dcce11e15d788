include(dependencies.cmake)

# One static library a folder. A folder uses only those that it names, and they stand above it.
function(heapattach_component name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c ${name}/glibc/*.c ${name}/${CMAKE_SYSTEM_PROCESSOR}/*.c)
  string(REPLACE / _ name ${name})
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC sanitizers ${ARGN})
  target_link_libraries(components INTERFACE ${name})
endfunction()

# Gives a component the bytes of a file, for EMBEDDED_FILE(symbol). Further arguments are the targets that make it.
function(heapattach_embed component symbol file)
  get_filename_component(file ${file} ABSOLUTE)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embed.S.in ${symbol}.S @ONLY)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${symbol}.S PROPERTIES OBJECT_DEPENDS ${file})
  target_sources(${component} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.S)
  if(ARGN)
    add_dependencies(${component} ${ARGN})
  endif()
endfunction()

# Only components take these flags: the library must load into programs that have no sanitizer.
add_library(sanitizers INTERFACE)
if(HEAPATTACH_SANITIZE)
  target_compile_options(sanitizers INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(sanitizers INTERFACE -fsanitize=address,undefined)
endif()
if(HEAPATTACH_FUZZ)
  target_compile_options(sanitizers INTERFACE -fsanitize=fuzzer-no-link)
endif()

add_library(components INTERFACE)
heapattach_component(base dep::bsd dep::zstd)
heapattach_component(symbols base dep::dw dep::elf dep::iberty dep::deflate dep::zstd Threads::Threads ${CMAKE_DL_LIBS})
heapattach_component(process base track dep::elf)
heapattach_component(entries process symbols dep::capstone)
heapattach_component(ptrace entries process track dep::unwind dep::seccomp Threads::Threads)
heapattach_component(ledger base track)
heapattach_component(trace base ledger symbols dep::zstd dep::zlib Threads::Threads m)
heapattach_component(analysis trace)
heapattach_component(output analysis dep::jansson dep::protobuf dep::sysprof pprof_schema)
heapattach_component(html output)
heapattach_component(top output dep::ncurses)
heapattach_component(write ledger symbols process m)
# Counters that are added to in pairs make each event wait for the one before.
target_compile_options(write PRIVATE -fno-tree-slp-vectorize)
heapattach_component(record/common ptrace write)
heapattach_component(record/control process)
heapattach_component(record/children record_common)
heapattach_component(record/session record_children output)
heapattach_component(record record_control record_session)

# A library of its own, since generated code is not held to our warnings.
add_custom_command(OUTPUT pprof.pb-c.c pprof.pb-c.h DEPENDS output/pprof.proto
                   COMMAND ${PROTOC_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR}/output --c_out=. pprof.proto)
add_library(pprof_schema STATIC pprof.pb-c.c)
target_include_directories(pprof_schema SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pprof_schema PUBLIC dep::protobuf)

# html/page.c knows each file of the page by its name, as in flame_js.
file(GLOB page_files CONFIGURE_DEPENDS html/page/*)
foreach(file IN LISTS page_files D3_SCRIPT)
  get_filename_component(name ${file} NAME)
  string(MAKE_C_IDENTIFIER ${name} symbol)
  heapattach_embed(html ${symbol} ${file})
endforeach()

# The command line stands on all the others.
get_target_property(other_components components INTERFACE_LINK_LIBRARIES)
heapattach_component(cli ${other_components})

# The copy that enters targets has no use for debug information.
add_custom_command(OUTPUT stripped_library.so DEPENDS heapattach_library
                   COMMAND ${CMAKE_OBJCOPY} --strip-debug $<TARGET_FILE:heapattach_library> stripped_library.so)
heapattach_embed(cli library_image ${CMAKE_CURRENT_BINARY_DIR}/stripped_library.so)

add_executable(heapattach cli/main.c)
target_link_libraries(heapattach PRIVATE cli)

add_subdirectory(install)
