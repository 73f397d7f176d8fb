#include "remote/messages.h"

#include <algorithm>
#include <bit>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace rowkit::remote {
namespace {

static_assert(std::endian::native == std::endian::little, "rows are sent as they lie in memory");

using protozero::pbf_reader;
using protozero::pbf_writer;

// Field numbers.
enum ShardField : uint8_t { kHeight = 1, kWidth, kDType, kBegin, kEnd };
enum RequestField : uint8_t { kTable = 1, kIds, kExpected };
enum OfferField : uint8_t { kShard = 1, kMaxIds };
constexpr uint32_t kRows = 1;
constexpr uint32_t kStatus = 1;

constexpr uint32_t number(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::varint);
}
constexpr uint32_t delimited(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

void write_shard(pbf_writer& parent, uint32_t field, const Shard& shard) {
  pbf_writer writer(parent, field);
  writer.add_int64(kHeight, shard.height);
  writer.add_int64(kWidth, shard.width);
  writer.add_string(kDType, std::string(name_of(shard.dtype)));
  writer.add_int64(kBegin, shard.begin);
  writer.add_int64(kEnd, shard.end);
}

Shard read_shard(pbf_reader reader) {
  Shard shard;
  std::string dtype;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case number(kHeight):
        shard.height = reader.get_int64();
        break;
      case number(kWidth):
        shard.width = reader.get_int64();
        break;
      case delimited(kDType):
        dtype = reader.get_string();
        break;
      case number(kBegin):
        shard.begin = reader.get_int64();
        break;
      case number(kEnd):
        shard.end = reader.get_int64();
        break;
      default:
        reader.skip();
    }
  }
  const auto* known = std::ranges::find(kDTypes, dtype, [](DType d) { return name_of(d); });
  if (known == kDTypes.end() || !is_float(*known) || shard.width < 0 || shard.width > INT32_MAX ||
      shard.begin < 0 || shard.begin > shard.end || shard.end > shard.height) {
    throw protozero::exception();
  }
  shard.dtype = *known;
  return shard;
}

/// Calls `read_field(message, reader)`, which consumes one field, until the bytes end.
template <class Message, class ReadField>
std::optional<Message> decode(std::string_view bytes, const ReadField& read_field) {
  try {
    Message message;
    for (pbf_reader reader(bytes.data(), bytes.size()); reader.next();) read_field(message, reader);
    return message;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::string encode_request(const std::string& table, std::span<const int64_t> ids,
                           const std::optional<Shard>& expected) {
  std::string bytes;
  pbf_writer writer(bytes);
  writer.add_string(kTable, table);
  writer.add_packed_int64(kIds, ids.begin(), ids.end());
  if (expected) write_shard(writer, kExpected, *expected);
  return bytes;
}

std::string encode_offer(const ShardOffer& offer) {
  std::string bytes;
  pbf_writer writer(bytes);
  write_shard(writer, kShard, offer.shard);
  writer.add_int64(kMaxIds, offer.max_ids);
  return bytes;
}

std::string encode_health(Health health) {
  std::string bytes;
  pbf_writer(bytes).add_enum(kStatus, static_cast<int32_t>(health));
  return bytes;
}

std::string encode_rows_prefix(int64_t bytes) {
  std::string prefix;
  protozero::add_varint_to_buffer(&prefix, delimited(kRows));
  protozero::add_varint_to_buffer(&prefix, bytes);
  return prefix;
}

std::optional<Request> decode_request(std::string_view bytes) {
  return decode<Request>(bytes, [](Request& request, pbf_reader& reader) {
    switch (reader.tag_and_type()) {
      case delimited(kTable):
        request.name = reader.get_string();
        break;
      case delimited(kIds): {
        const protozero::data_view packed = reader.get_view();
        const char* end = packed.data() + packed.size();
        for (const char* next = packed.data(); next != end;)
          request.ids.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
        break;
      }
      case number(kIds):
        request.ids.push_back(reader.get_int64());
        break;
      case delimited(kExpected):
        request.expected = read_shard(reader.get_message());
        break;
      default:
        reader.skip();
    }
  });
}

std::optional<ShardOffer> decode_offer(std::string_view bytes) {
  const auto offer = decode<ShardOffer>(bytes, [](ShardOffer& read, pbf_reader& reader) {
    switch (reader.tag_and_type()) {
      case delimited(kShard):
        read.shard = read_shard(reader.get_message());
        break;
      case number(kMaxIds):
        read.max_ids = reader.get_int64();
        break;
      default:
        reader.skip();
    }
  });
  return offer && offer->max_ids > 0 ? offer : std::nullopt;
}

}  // namespace rowkit::remote
