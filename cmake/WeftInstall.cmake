# What `cmake --install` ships, and the packages that CPack makes of it.

# Libraries from a module, conda or Spack are then found with no variable set.
set_target_properties(weft PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft DESTINATION bin)
install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-from-fairseq ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-mpirun
  DESTINATION bin)
install(FILES app/completion.bash DESTINATION share/bash-completion/completions RENAME weft)

# share/weft is laid out like the checkout, so the manual's links and the scripts' paths hold in both.
install(FILES README.md CHANGELOG.md INSTALL DESTINATION share/weft)
install(DIRECTORY docs input DESTINATION share/weft)
install(PROGRAMS jobs/mpirun.sh jobs/pbs.sh jobs/quickstart.sh jobs/slurm-mpirun.sh jobs/slurm-srun.sh
  DESTINATION share/weft/jobs)
install(DIRECTORY jobs/parts DESTINATION share/weft/jobs)

function(weft_install_link folder name target)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/links/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/${name} DESTINATION ${folder})
endfunction()
weft_install_link(bin weft-quickstart ../share/weft/jobs/quickstart.sh)
weft_install_link(share/doc weft ../weft)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_VENDOR Weft)
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION
  "Weft trains transformers for language modelling and translation on clusters.\n"
  "It shards the model inside each node and replicates it across nodes.")
string(JOIN "" CPACK_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/WeftPackageTools.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# mpirun, and pgrep for weft-mpirun.
if(MPI_CXX_LIB_NAMES MATCHES mpich)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "mpich, procps")
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, procps")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, python3-jinja2")
include(CPack)
