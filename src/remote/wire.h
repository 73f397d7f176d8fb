// What the client and the server both do with gRPC.
#pragma once

#include <grpc/support/time.h>
#include <grpcpp/support/byte_buffer.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "core/message.h"

namespace rowkit::remote {

/// Channel arguments that let rows cross in few, large reads and frames.
inline constexpr std::array<std::pair<const char*, int>, 2> kBulkSettings{{
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20},
}};

using Seconds = std::chrono::duration<double>;

inline gpr_timespec from_now(Seconds time) {
  const auto micros = std::chrono::ceil<std::chrono::microseconds>(time).count();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_micros(micros, GPR_TIMESPAN));
}

inline grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

/// None for a buffer that holds no message.
inline std::vector<grpc::Slice> slices_of(const grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  return buffer.Dump(&slices).ok() ? slices : std::vector<grpc::Slice>{};
}

inline std::string to_bytes(const grpc::ByteBuffer& buffer) {
  std::string bytes;
  for (const grpc::Slice& slice : slices_of(buffer))
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  return bytes;
}

inline std::string read_pem(const std::filesystem::path& path) {
  const std::ifstream file(path);
  if (!file) fail<ValueError>("cannot read ", path, ": ", std::strerror(errno));
  std::ostringstream text;
  text << file.rdbuf();
  // gRPC would take an empty list of authorities for the system's.
  if (text.view().find("-----BEGIN ") == std::string_view::npos)
    fail<ValueError>(path, " is not a PEM file");
  return text.str();
}

}  // namespace rowkit::remote
