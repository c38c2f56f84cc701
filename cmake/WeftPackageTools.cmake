# Read by CPack for each package. Without these tools it would write a .deb that depends on no library.
if(CPACK_GENERATOR STREQUAL "DEB")
  find_program(weft_shlibdeps dpkg-shlibdeps)
  find_program(weft_file file)
  if(NOT weft_shlibdeps OR NOT weft_file)
    message(FATAL_ERROR "The .deb needs Debian's packages dpkg-dev and file. Install them, or give cpack -G TGZ.")
  endif()
  # Without the component `parquet`, whose Arrow is no package of Debian's.
  list(TRANSFORM CPACK_INSTALL_CMAKE_PROJECTS REPLACE "^ALL$" Unspecified)
endif()
