#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <span>

namespace rowkit::remote {

/// The one file that a process serves, mapped read-only until the process ends. It stays whole if
/// its name is removed or given to another file. If it is cut short, reads give zeros, not SIGBUS.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return bytes_; }
  /// Whether all that has been read so far is what the file held when it was opened.
  bool is_intact() const;

 private:
  int descriptor_;
  struct stat opened_{};
  std::span<const std::byte> bytes_;
};

}  // namespace rowkit::remote
