#pragma once

// The core of a module that is preloaded into Weft. It numbers the file-system calls in one folder, and makes one of
// them fail. Child processes are left alone. Its settings are in the environment:
//
//   WEFT_FAULT_FOLDER  the folder's real path
//   WEFT_FAULT_RECORD  a file that gets the line "KIND FILE NUMBER" for each call; with a fault, only for the one hit
//   WEFT_FAULT         "KIND FILE NUMBER ERRNO SPAN", where SPAN is once, kind (this and all later calls of its kind),
//                      all (this and all later calls) or kill
//
// Each kind of call on each file is numbered separately, so that threads which work on different files do not disturb
// each other's numbers. Temporary files, whose names are random, count as one file.
namespace weft::test {

// What a call works on: a path from a folder's descriptor, or with no path the descriptor itself.
struct Target {
  int descriptor = -1;
  const char* path = nullptr;
};

// Counts a call. Returns the error with which it must fail, or 0. It keeps errno as it is.
int error_for(const char* kind, Target target);

bool is_watched(Target target);

}  // namespace weft::test
