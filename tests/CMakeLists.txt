set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The product builds without the test tools. Their absence then fails ctest, so that it cannot pass by testing nothing.
find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka QUIET IMPORTED_TARGET cmocka)
if(NOT cmocka_FOUND)
  message(STATUS "Unit tests are not built: libcmocka-dev is missing")
  add_test(NAME libcmocka-dev_is_installed COMMAND ${PKG_CONFIG_EXECUTABLE} --print-errors cmocka)
else()
  file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.c)
  foreach(source IN LISTS unit_tests)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE components PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 120)
  endforeach()
endif()

add_executable(demo_service demo/service.c)

# A test compiles this one itself. Here it only gets the flags that lint needs.
add_library(sysprof_reader OBJECT EXCLUDE_FROM_ALL targets/sysprof_reader.c)
target_link_libraries(sysprof_reader PRIVATE dep::sysprof)

add_executable(symbolize tools/symbolize.c)
target_link_libraries(symbolize PRIVATE symbols)

# An ordinary build compiles the fuzzers too, so that they are linted and cannot rot. fuzz/run makes one that links them.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*_fuzzer.c)
foreach(source IN LISTS fuzzers)
  get_filename_component(name ${source} NAME_WE)
  if(HEAPATTACH_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_link_libraries(${name} PRIVATE components)
endforeach()
target_sources(channel_fuzzer PRIVATE fuzz/read_back.c)
add_test(NAME fuzzers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/run 5)
set_tests_properties(fuzzers PROPERTIES ENVIRONMENT "HEAPATTACH_BUILD=${PROJECT_BINARY_DIR};SEED=1" TIMEOUT 900)

# The system's Python is the one that sees the distribution's pytest.
find_program(HEAPATTACH_PYTHON python3 HINTS /usr/bin)
add_test(NAME end_to_end COMMAND ${HEAPATTACH_PYTHON} -m pytest -n 2 ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
set_tests_properties(end_to_end PROPERTIES ENVIRONMENT HEAPATTACH_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 1800)
