#include "remote/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/message.h"

namespace rowkit::remote {
namespace {

std::span<std::byte> mapping;
std::atomic<bool> unreadable = false;

/// The read that failed runs again when this returns: on zeros, or into the default action.
void replace_with_zeros(int signal, siginfo_t* fault, void* /*context*/) {
  unreadable = true;
  const auto* address = static_cast<const std::byte*>(fault->si_addr);
  const bool ours = address >= mapping.data() && address < mapping.data() + mapping.size();
  if (!ours || mmap(mapping.data(), mapping.size(), PROT_READ,
                    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) {
    std::signal(signal, SIG_DFL);
  }
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
MappedFile::MappedFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_NONBLOCK)) {
  if (descriptor_ < 0 || fstat(descriptor_, &opened_) != 0) fail<ValueError>(std::strerror(errno));
  if (!S_ISREG(opened_.st_mode)) fail<ValueError>("this is not a regular file");
  const auto size = static_cast<size_t>(opened_.st_size);
  if (size == 0) return;
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) fail<ValueError>("the file cannot be mapped: ", std::strerror(errno));
  bytes_ = mapping = {static_cast<std::byte*>(start), size};

  struct sigaction action{};
  action.sa_sigaction = replace_with_zeros;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

bool MappedFile::is_intact() const {
  struct stat now{};
  return !unreadable && fstat(descriptor_, &now) == 0 && now.st_size == opened_.st_size &&
         now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
}

}  // namespace rowkit::remote
