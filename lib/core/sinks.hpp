#pragma once

#include "core/file.hpp"
#include "core/output.hpp"

// Sinks for lines of text. A line that a failure has cut short is ended before the next is written.
namespace weft {

// Standard output or standard error.
std::unique_ptr<Sink> stream_sink(int descriptor, std::string name);

// Appends to a file, FIFO or device.
std::unique_ptr<Sink> file_sink(Path path);

// For other sinks. Both throw IoError, and neither retries or counts as progress.
Handle<int, ::close> create_with_folders(const Path& path, int flags);
void write_all_at(int descriptor, std::int64_t offset, std::string_view bytes, const Path& path);

}  // namespace weft
