// A file is the length of its header in 8 bytes, the header in JSON, and the tensors end to end.
#include "remote/safetensors.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/layout.h"
#include "core/message.h"

namespace rowkit::remote {
namespace {

using nlohmann::json;

/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

const std::map<std::string, DType> float_dtypes{{"F16", DType::float16},
                                                {"BF16", DType::bfloat16},
                                                {"F32", DType::float32},
                                                {"F64", DType::float64}};

struct Entry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  /// Of its bytes, counted from the end of the header.
  int64_t begin;
  int64_t end;

  bool is_table() const { return shape.size() == 2 && float_dtypes.contains(dtype); }
};

template <class... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  fail<ValueError>("the header is malformed: ", parts...);
}

/// Takes the header off the front of the file.
json take_header(std::span<const std::byte>& file) {
  uint64_t length = 0;
  if (file.size() < sizeof length)
    fail<ValueError>("the file is truncated: it has ", file.size(), " bytes, expected 8 or more");
  std::memcpy(&length, file.data(), sizeof length);
  file = file.subspan(sizeof length);
  if (length > kMaxHeaderBytes) {
    fail<ValueError>("this is not a safetensors file: its header would have ", length,
                     " bytes, expected at most ", kMaxHeaderBytes);
  }
  if (length > file.size())
    fail<ValueError>("the file is truncated: it has ", file.size(), " of the ", length,
                     " bytes of its header");
  const auto* text = reinterpret_cast<const char*>(file.data());
  file = file.subspan(length);
  try {
    return json::parse(text, text + length);
  } catch (const json::exception& error) {
    malformed(error.what());
  }
}

std::vector<int64_t> read_sizes(const std::string& name, const json& tensor, const char* key) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX;
  };
  const auto list = tensor.find(key);
  if (list == tensor.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size))
    malformed("the ", key, " of '", name, "' is not a list of sizes");
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const json& tensor) {
  const auto dtype = tensor.find("dtype");
  if (dtype == tensor.end() || !dtype->is_string()) malformed("'", name, "' has no dtype");
  const std::vector<int64_t> offsets = read_sizes(name, tensor, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    malformed("the data_offsets of '", name, "' are not a start and an end");
  return {name, dtype->get<std::string>(), read_sizes(name, tensor, "shape"), offsets[0],
          offsets[1]};
}

/// They cover the data, each byte once.
std::vector<Entry> read_entries(const json& header, int64_t data_bytes) {
  if (!header.is_object()) malformed("it is a JSON ", header.type_name(), ", expected an object");
  std::vector<Entry> entries;
  for (const auto& [name, tensor] : header.items()) {
    if (name != "__metadata__") entries.push_back(read_entry(name, tensor));
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      malformed("'", entry.name, "' starts at byte ", entry.begin, " of the data, expected ", end);
    end = entry.end;
  }
  if (data_bytes != end) {
    fail<ValueError>("the file is ", data_bytes < end ? "truncated" : "too long", ": it has ",
                     data_bytes, " bytes of data, and its header describes ", end);
  }
  return entries;
}

const Entry& choose(const std::vector<Entry>& entries, const std::optional<std::string>& name) {
  if (name) {
    const auto named = std::ranges::find(entries, *name, &Entry::name);
    if (named != entries.end()) return *named;
  }
  std::vector<std::string> tables;
  for (const Entry& entry : entries) {
    if (entry.is_table()) tables.push_back(entry.name);
  }
  if (tables.empty()) fail<ValueError>("the file has no two-dimensional float tensor");
  if (name) fail<ValueError>("there is no tensor '", *name, "'; the tables are ", joined(tables));
  if (tables.size() > 1) fail<ValueError>("--tensor must name one of ", joined(tables));
  return *std::ranges::find_if(entries, &Entry::is_table);
}

}  // namespace

NamedTable find_table(std::span<const std::byte> file, const std::optional<std::string>& name) {
  const json header = take_header(file);
  const std::vector<Entry> entries = read_entries(header, std::ssize(file));
  const Entry& entry = choose(entries, name);
  const std::string form =
      message("'", entry.name, "' is ", entry.dtype, " of shape (", joined(entry.shape), ")");
  if (!entry.is_table()) fail<ValueError>(form, ", expected rank 2 and F16, BF16, F32 or F64");
  const DType dtype = float_dtypes.at(entry.dtype);
  const Dims shape(entry.shape);
  const int64_t bytes = entry.end - entry.begin;
  if (!is_addressable(shape, dtype) || shape[0] * shape[1] * size_of(dtype) != bytes)
    malformed(form, ", but has ", bytes, " bytes");
  return {entry.name, Tensor::borrow(file.data() + entry.begin, dtype, shape)};
}

}  // namespace rowkit::remote
