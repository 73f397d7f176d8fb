// lookup, on dense and on keyed tables.
#include <cmath>
#include <limits>
#include <map>

#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

void check_lookup(Conformance& test, const Dims& table_shape, const Dims& ids_shape) {
  Random& random = test.random();
  const int64_t height = table_shape[0];
  Array table = test.draw(table_shape);
  const Array ids = random.ids(ids_shape, height, random.pick(kIdOrders));
  std::optional<int64_t> padding;
  LookupOptions options;
  if (!ids.values.empty() && random.one_in(2)) {
    padding = static_cast<int64_t>(random.pick(ids.values));
    options.padding_idx = random.one_in(2) ? *padding : *padding - height;
    // A kernel that multiplied the padding row by 0 would give NaN.
    std::fill_n(table.values.begin() + *padding * table_shape[1], table_shape[1], std::nan(""));
  }
  test.check_with_out({table, ids}, reference::lookup(table, ids, padding),
                      [&](const Tensors& in, const Out& out) {
                        return lookup(in[0], in[1], {options.padding_idx, out});
                      });
}

CONFORMANCE_SUITE(Lookup, .over = Over::floats);

TEST_P(Lookup, RandomShapes) {
  for (int i = 0; i < 60; ++i) {
    check_lookup(*this, {random().between(1, 40), random().below(9)}, random().shape(kMaxRank - 1));
  }
}

TEST_P(Lookup, EveryWidth) {
  for (const int64_t width : kWidths) {
    for (const int64_t count : {int64_t{1}, 3 + 3000 / width}) {
      check_lookup(*this, {2 + 1000 / width, width}, {count});
    }
  }
}

TEST_P(Lookup, EmptyTableTakesNoIds) {
  EXPECT_TRUE(holds(lookup(ones({0, 3}), ids({})), {0, 3}, {}));
  EXPECT_REFUSED(IndexError, lookup(ones({0, 3}), ids({0})), "lookup", "ids[0]");
}

TEST_P(Lookup, KeyedTableGivesTheFirstRowOfAKey) {
  for (const int64_t height : {int64_t{50}, int64_t{1} << 20, int64_t{1} << 40, int64_t{1} << 62}) {
    for (const int64_t stored : {1, 70, 3000}) {
      const Array keys = random().ids({stored}, height, random().pick(kIdOrders));
      const Array values = draw({stored, random().between(1, 9)});
      std::map<double, double> first_row;
      for (int64_t i = 0; i < stored; ++i) first_row.emplace(keys.values[i], i);

      Array wanted = filled(keys.dtype, {5, 40}, 0);
      Array rows = wanted;
      for (size_t i = 0; i < rows.values.size(); ++i) {
        wanted.values[i] = random().pick(keys.values);
        rows.values[i] = first_row.at(wanted.values[i]);
      }
      check_with_out({keys, values, wanted}, reference::lookup(values, rows),
                     [&](const Tensors& in, const Out& out) {
                       return lookup(SparseRows(in[0], in[1], height), in[2], {.out = out});
                     });
    }
  }
}

TEST_P(Lookup, KeysDifferInAnyBit) {
  constexpr int64_t kHeight = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> keys{0, kHeight - 1, kHeight - 2};
  for (int bit = 0; bit < 63; ++bit) keys.push_back(int64_t{1} << bit);
  const Array values = counting(dtype(), {std::ssize(keys), 1});
  EXPECT_TRUE(matches(lookup(SparseRows(ids(keys), put(values), kHeight), ids(keys)), values));
}

TEST_P(Lookup, KeyedPaddingNeedsNoStoredRow) {
  const SparseRows table(ids({7, 2}), tensor({2, 1}, {10, 20}), 10);
  EXPECT_TRUE(holds(lookup(table, ids({2, 9, 7}), {.padding_idx = -1}), {3, 1}, {20, 0, 10}));
  EXPECT_TRUE(holds(lookup(table, ids({2, 7}), {.padding_idx = 7}), {2, 1}, {20, 0}));
  const SparseRows empty(ids({}), ones({0, 1}), 10);
  EXPECT_TRUE(holds(lookup(empty, ids({4}), {.padding_idx = 4}), {1, 1}, {0}));
}

CONFORMANCE_SUITE(LargeLookup, .over = Over::floats, .thinned = true);

TEST_P(LargeLookup, Threaded) {
  for (const int64_t width : {1, 3, 16, 50, 768}) {
    check_lookup(*this, {20000 / width, width}, {160001 / width});
  }
}

}  // namespace
}  // namespace rowkit::test
