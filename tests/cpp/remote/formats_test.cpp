// The readers of bytes from outside, on good input and on seeded mutations of it.
#include <array>

#include "remote/messages.h"
#include "remote/safetensors.h"
#include "remote/safetensors_file.h"
#include "support/expect.h"
#include "support/random.h"

namespace rowkit::test {
namespace {

using namespace remote;

const std::string header =
    R"({"__metadata__":{"format":"pt"},"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},)"
    R"("w":{"dtype":"F32","shape":[4,2],"data_offsets":[3,35]}})";
const std::string data(35, 'x');

/// On the heap and of exactly this size, so that AddressSanitizer sees a read past the end.
std::vector<char> exact_copy(const std::string& bytes) { return {bytes.begin(), bytes.end()}; }

std::string mutated(Random& random, std::string bytes) {
  constexpr std::array<std::string_view, 16> kTokens{"0",
                                                     "-1",
                                                     "1e400",
                                                     "4.0",
                                                     "4611686018427387904",
                                                     "9223372036854775807",
                                                     "18446744073709551615",
                                                     "null",
                                                     "[]",
                                                     "{}",
                                                     "\"F64\"",
                                                     ",",
                                                     "\"",
                                                     "\\ud800",
                                                     "\xff\xff\xff\xff",
                                                     "[["};
  for (int64_t edits = random.between(1, 3); edits > 0 && !bytes.empty(); --edits) {
    const int64_t place = random.below(std::ssize(bytes));
    const int64_t kind = random.below(5);
    if (kind == 0) bytes[place] = static_cast<char>(random.below(256));
    if (kind == 1) bytes.erase(place, random.between(1, 20));
    if (kind == 2) bytes.insert(place, bytes.substr(random.below(std::ssize(bytes)), 20));
    // A token in place of a digit leaves the JSON valid, so that the checks behind it are reached.
    const size_t digit = bytes.find_first_of("0123456789", place);
    if (kind >= 3 && digit != std::string::npos) bytes.replace(digit, 1, random.pick(kTokens));
  }
  return bytes;
}

NamedTable table_in(const std::vector<char>& file, const std::optional<std::string>& name = {}) {
  return find_table(std::as_bytes(std::span(file)), name);
}

TEST(Safetensors, FindsTheOnlyTable) {
  const std::vector<char> file = exact_copy(safetensors_file(header, data));
  const auto [name, rows] = table_in(file);
  EXPECT_EQ(name, "w");
  EXPECT_EQ(rows.shape(), (Dims{4, 2}));
  EXPECT_EQ(rows.data<char>(), file.data() + file.size() - 32);
}

TEST(Safetensors, RefusesHeadersThatLie) {
  const auto open = [](const std::string& shape, const std::string& offsets) {
    const std::string text =
        R"({"w":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}";
    table_in(exact_copy(safetensors_file(text, std::string(16, 'x'))));
  };
  EXPECT_REFUSED(ValueError, open("[4611686018427387908,1]", "[0,16]"), "but has 16 bytes");
  EXPECT_REFUSED(ValueError, open("[2,2]", "[4,20]"), "starts at byte 4");
  EXPECT_REFUSED(ValueError, open("[2,2]", "[16,0]"), "not a start and an end");
  EXPECT_REFUSED(ValueError, open("[2.0,2]", "[0,16]"), "not a list of sizes");
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_REFUSED(ValueError, open(deep, "[0,16]"), "not a list of sizes");
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string whole = safetensors_file(header, data);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_REFUSED(ValueError, table_in(exact_copy(whole.substr(0, size))), "truncated");
}

TEST(Safetensors, AMutationIsRefusedOrLiesWithinTheFile) {
  Random random("safetensors");
  int accepted = 0;
  int refused = 0;
  for (int i = 0; i < 20'000; ++i) {
    const std::vector<char> file =
        exact_copy(random.one_in(8) ? mutated(random, safetensors_file(header, data))
                                    : safetensors_file(mutated(random, header), data));
    try {
      const Tensor rows = table_in(file, random.one_in(2) ? std::optional("w") : std::nullopt).rows;
      ASSERT_GE(rows.data<char>(), file.data());
      ASSERT_LE(rows.bytes(), file.data() + file.size() - rows.data<char>());
      ++accepted;
    } catch (const ValueError&) {
      ++refused;
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 100);
}

constexpr Shard kShard{int64_t{1} << 40, 64, DType::bfloat16, 48, int64_t{1} << 39};

TEST(Messages, ComeBackAsTheyWereSent) {
  const std::vector<int64_t> ids{0, 127, 128, -1, INT64_MAX};
  const Request request = decode_request(encode_request("w", ids, kShard)).value_or(Request{});
  EXPECT_EQ(request.name, "w");
  EXPECT_EQ(request.ids, ids);
  EXPECT_EQ(request.expected, kShard);
  EXPECT_EQ(decode_offer(encode_offer({kShard, 7})).value_or(ShardOffer{}).shard, kShard);
}

TEST(Messages, AMutationIsRefusedOrMakesSense) {
  Random random("messages");
  const std::vector<int64_t> ids{48, 49, 1'000'000};
  int accepted = 0;
  for (int i = 0; i < 10'000; ++i) {
    const auto request = exact_copy(mutated(random, encode_request("w", ids, kShard)));
    if (const auto read = decode_request({request.data(), request.size()})) {
      ASSERT_LE(read->ids.size(), request.size());
    }
    const auto offer = exact_copy(mutated(random, encode_offer({kShard, 7})));
    if (const auto read = decode_offer({offer.data(), offer.size()})) {
      ASSERT_TRUE(read->max_ids > 0 && read->shard.rows() >= 0 && read->shard.row_bytes() >= 0);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace rowkit::test
