# The version is written at every build, but the file changes only when the commit does.
set(version_file ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(weft_version
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_file}
    -P ${PROJECT_SOURCE_DIR}/cmake/WeftVersion.cmake
  BYPRODUCTS ${version_file})

weft_add_layer(app
  arguments.cpp
  check.cpp
  cluster_flags.cpp
  common_flags.cpp
  eval.cpp
  export.cpp
  fairseq_flags.cpp
  fairseq_table.cpp
  flags.cpp
  flags_help.cpp
  generate.cpp
  link_flags.cpp
  loaded_model.cpp
  memory_flags.cpp
  plan.cpp
  plan_report.cpp
  prep.cpp
  report.cpp
  spelling.cpp
  tokenizer_flags.cpp
  standard_streams.cpp
  train.cpp
  train_flags.cpp
  translation_flags.cpp
  translation_run.cpp
  ${version_file}
  USES train infer report check
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json weft_cuda)
add_dependencies(weft_app weft_version)

add_executable(weft main.cpp)
target_link_libraries(weft PRIVATE weft_app)
install(TARGETS weft)

configure_file(weft_from_fairseq.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-from-fairseq COPYONLY)
install(PROGRAMS weft_from_fairseq.py TYPE BIN RENAME weft-from-fairseq)

# A batch system runs a copy of its script, which finds the launcher beside the program.
configure_file(${PROJECT_SOURCE_DIR}/jobs/mpirun.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-mpirun COPYONLY)
install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/weft-mpirun TYPE BIN)
install(PROGRAMS ../jobs/pbs.sh ../jobs/slurm-mpirun.sh ../jobs/slurm-srun.sh DESTINATION share/weft/jobs)
