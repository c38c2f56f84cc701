# Writes OUTPUT, the source of weft::program_version(), from VERSION and the commit in SOURCE_DIR if it is a checkout.
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git -C ${SOURCE_DIR} describe --always --dirty --abbrev=12 --exclude=*
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit)
  string(APPEND VERSION " (${commit})")
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "namespace weft {
const char* program_version() { return \"${VERSION}\"; }
}
")
