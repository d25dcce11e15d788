# What is installed, and the packages made of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_executable(generate generate.c)
set_target_properties(generate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(generate PRIVATE cli)

function(heapattach_install_generated template name destination)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${output} COMMAND generate ${template} ${output} DEPENDS generate ${template})
  add_custom_target(generated_${name} ALL DEPENDS ${output})
  install(FILES ${output} DESTINATION ${destination})
endfunction()

heapattach_install_generated(${PROJECT_SOURCE_DIR}/docs/heapattach.1.in heapattach.1 ${CMAKE_INSTALL_MANDIR}/man1)
heapattach_install_generated(${CMAKE_CURRENT_SOURCE_DIR}/completion.bash heapattach
                             ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
heapattach_install_generated(${CMAKE_CURRENT_SOURCE_DIR}/completion.zsh _heapattach
                             ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

install(TARGETS heapattach heapattach_library)
install(FILES ${PROJECT_SOURCE_DIR}/include/heapattach.h TYPE INCLUDE)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${pages} TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC PATTERN *.in EXCLUDE)

# Both descriptions find the prefix from their own place, so the tarball works wherever it is unpacked.
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH relative_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(heapattach.pc.in heapattach.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/heapattach.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(cmake_package ${CMAKE_INSTALL_LIBDIR}/cmake/heapattach)
configure_package_config_file(heapattach-config.cmake.in heapattach-config.cmake INSTALL_DESTINATION ${cmake_package}
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(heapattach-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/heapattach-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/heapattach-config-version.cmake DESTINATION ${cmake_package})

# The command again, linked statically. Its archive carries the terms of all that is inside.
set(packages ${PROJECT_BINARY_DIR}/packages)
set(self_contained heapattach-${PROJECT_VERSION}-static-${CMAKE_SYSTEM_PROCESSOR})
add_executable(self_contained EXCLUDE_FROM_ALL ../cli/main.c static_glibc.c)
set_target_properties(self_contained PROPERTIES
  SELF_CONTAINED ON OUTPUT_NAME heapattach RUNTIME_OUTPUT_DIRECTORY ${packages}/${self_contained})
target_link_libraries(self_contained PRIVATE cli)
target_link_options(self_contained PRIVATE -static -s LINKER:--wrap=dlopen,--wrap=getpwuid_r
                    LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/self_contained.map)
add_custom_command(TARGET self_contained POST_BUILD WORKING_DIRECTORY ${packages}
  COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/docs/third-party.md
          ${self_contained}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/collect-licences ${CMAKE_CURRENT_BINARY_DIR}/self_contained.map
          ${self_contained}/licences
  COMMAND ${CMAKE_COMMAND} -E tar czf ${self_contained}.tar.gz ${self_contained})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_DIRECTORY ${packages})
set(CPACK_PACKAGE_FILE_NAME heapattach-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The heapattach authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "heap profiler for processes that are already running")
set(CPACK_PACKAGE_DESCRIPTION "Attaches to a live process without a restart or a debugger, records its
allocations, and reports what leaks and what keeps growing.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/finish-package.cmake)
set(CPACK_HEAPATTACH_LINKER_MAP ${CMAKE_CURRENT_BINARY_DIR}/heapattach.map)
target_link_options(heapattach PRIVATE LINKER:-Map=${CPACK_HEAPATTACH_LINKER_MAP})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libc6-dbg, libdebuginfod1")
include(CPack)
