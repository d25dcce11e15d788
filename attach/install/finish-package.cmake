# Run by CPack on the staged files.
file(GLOB share ${CPACK_TEMPORARY_DIRECTORY}/share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/collect-licences ${CPACK_HEAPATTACH_LINKER_MAP}
                        ${share}/doc/heapattach/licences COMMAND_ERROR_IS_FATAL ANY)

if(CPACK_GENERATOR STREQUAL "DEB")
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  file(CREATE_LINK LICENSE ${share}/doc/heapattach/copyright SYMBOLIC)
  execute_process(COMMAND gzip -9n ${share}/man/man1/heapattach.1 COMMAND_ERROR_IS_FATAL ANY)
endif()
