cmake_minimum_required(VERSION 3.19)
project(heapattach VERSION 1.0.0 LANGUAGES C ASM)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
option(HEAPATTACH_WERROR "Treat warnings as errors" OFF)
option(HEAPATTACH_SANITIZE "Build the command and the unit tests with ASan and UBSan" OFF)
option(HEAPATTACH_FUZZ "Build the fuzzers; needs clang" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_definitions(_GNU_SOURCE HEAPATTACH_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wconversion $<$<BOOL:${HEAPATTACH_WERROR}>:-Werror>)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(track)
add_subdirectory(attach)

enable_testing()
add_subdirectory(tests)
