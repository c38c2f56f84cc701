// Open MPI leaves memory behind at exit. The setting is linked into the program, since a rank on another host does not
// get the tests' environment.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0";
}
