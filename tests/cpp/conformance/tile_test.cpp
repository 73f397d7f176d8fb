// tile and its gradient, and the strided copy that it shares a primitive with.
#include "conformance/conformance.h"

namespace rowkit::test {
namespace {

struct Tiling {
  Dims shape;
  Dims times;
};

std::vector<Tiling> small_tilings(Random& random) {
  std::vector<Tiling> result{{{}, {}},
                             {{}, {3}},
                             {{2, 3}, {}},
                             {Dims::filled(kMaxRank, 2), {2, 1, 1, 2, 1, 2, 1, 2}},
                             {{1, 2, 1, 2, 1, 1, 2, 1}, Dims::filled(kMaxRank, 2)}};
  for (const int64_t width : kWidths) {
    const int64_t many = 2 + random.below(1 + 600 / width);
    result.push_back({{width}, {many}});
    result.push_back({{many, width}, {random.between(1, 2), 2}});
    result.push_back({{2, 1, width}, {many, 1}});
  }
  for (int i = 0; i < 60; ++i) {
    Tiling tiling{random.shape(), {}};
    int64_t size = count_of(tiling.shape);
    for (int64_t rank = random.between(0, kMaxRank); rank > 0; --rank) {
      tiling.times.push_back(size > 1000 ? 1 : random.between(random.one_in(20) ? 0 : 1, 3));
      size *= tiling.times.back();
    }
    result.push_back(tiling);
  }
  return result;
}

void check_tile(Conformance& test, const Tiling& tiling) {
  SCOPED_TRACE("times " + text_of(tiling.times));
  const Array x = test.draw(tiling.shape);
  const Array tiled = reference::tile(x, tiling.times);
  test.check_with_out({x}, tiled, [&](const Tensors& in, const Out& out) {
    return tile(in[0], tiling.times, {out});
  });
  if (!is_float(x.dtype)) return;
  const Array grad = test.draw(tiled.shape);
  test.check({grad}, {reference::tile_grad(grad, x.shape)},
             [&](const Tensors& in) { return Tensors{tile_grad(in[0], x.shape, tiling.times)}; });
}

CONFORMANCE_SUITE(Tile, .over = Over::all_dtypes);

TEST_P(Tile, ForwardAndGradient) {
  for (const Tiling& tiling : small_tilings(random())) check_tile(*this, tiling);
}

TEST_P(Tile, CopiesBetweenAnyLayouts) {
  for (const Layout from : kLayouts) {
    for (const Layout to : kLayouts) {
      const Array x = draw(random().shape());
      const Placed source = place(x, from, Role::input);
      const Placed target = place(filled(dtype(), x.shape, 0), to, Role::output);
      SCOPED_TRACE(source.description() + " to " + target.description());
      const bool from_host = random().one_in(3);
      target.tensor().copy_from(from_host ? source.snapshot() : source.tensor());
      ASSERT_TRUE(matches(target.snapshot(), x));
      ASSERT_TRUE(target.guards_intact());
      ASSERT_TRUE(matches(source.tensor().clone(), x));
      ASSERT_TRUE(matches(source.tensor().to({}), x));
    }
  }
}

TEST_P(Tile, ManyNarrowRows) {
  for (const int64_t width : {1, 2, 3, 5, 8, 13}) {
    const int64_t rows = random().between(1100, 1300) / width;
    for (const Tiling& tiling : {Tiling{{rows, width}, {1, random().between(2, 9)}},
                                 Tiling{{3, width}, {1, rows}}, Tiling{{rows, 2, width}, {2, 1}}}) {
      const Array x = draw(tiling.shape);
      const Array tiled = reference::tile(x, tiling.times);
      for (const Layout layout : kLayouts) {
        const Placed source = place(x, layout, Role::input);
        const Placed target = place(filled(dtype(), tiled.shape, 0), Layout::shifted, Role::output);
        tile(source.tensor(), tiling.times, {target.tensor()});
        ASSERT_TRUE(matches(target.snapshot(), tiled)) << source.description();
        ASSERT_TRUE(target.guards_intact()) << source.description();
      }
    }
  }
}

CONFORMANCE_SUITE(LargeTile, .over = Over::floats, .thinned = true);

TEST_P(LargeTile, Threaded) {
  const std::vector<Tiling> tilings{
      {{3}, {70001}}, {{25001, 2}, {1, 4}}, {{33, 50}, {25, 5}}, {{100001}, {2}}, {{}, {200001}}};
  for (const Tiling& tiling : tilings) check_tile(*this, tiling);
}

}  // namespace
}  // namespace rowkit::test
