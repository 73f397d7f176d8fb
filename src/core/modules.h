// Shared libraries that are loaded on demand.
#pragma once

#include <filesystem>
#include <string_view>

namespace rowkit {

/// Where rowkit's own module of this name lies, if it was built: beside this library.
std::filesystem::path own_module(std::string_view name);

/// Loads a module for good, and finds a function in it. If either fails, the DeviceError starts
/// with `caller`.
void* module_entry(std::string_view caller, const std::filesystem::path& module, const char* name);

}  // namespace rowkit
