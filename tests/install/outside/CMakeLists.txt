# Someone else's project, which knows only an installed heapattach.
cmake_minimum_required(VERSION 3.19)
project(outside C)
find_package(heapattach 1.0 REQUIRED)
add_executable(outside outside.c)
target_link_libraries(outside PRIVATE heapattach::heapattach)
