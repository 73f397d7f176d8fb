// Adding operators to the registry.
#include <algorithm>

#include "rowkit/rowkit.h"
#include "support/expect.h"

namespace rowkit::test {
namespace {

using Names = std::vector<std::string>;

Values scale(const OpCall& call) {
  const auto& x = std::get<Tensor>(call.inputs.at("X"));
  Values results;
  for (const std::string& output : call.outputs) {
    results.emplace(output,
                    output == "Out" ? mul(x, std::get<double>(call.attributes.at("by"))) : sum(x));
  }
  return results;
}

class Registry : public testing::Test {
 protected:
  // The registry is the process's, and has no way to forget an operator.
  static void SetUpTestSuite() {
    if (std::ranges::count(kernels(), KernelKey{"scale"}) > 0) return;
    register_op({"scale", {"X"}, {}, {"by"}, {"Out", "Total"}, {"X"}});
    register_kernel({"scale"}, scale);
  }

  static Values inputs() { return {{"X", Tensor::from<float>({1, 2})}}; }
};

TEST_F(Registry, RunsAUsersOperator) {
  const Values all = run_op("scale", inputs(), {{"by", 3.0}});
  EXPECT_TRUE(holds(std::get<Tensor>(all.at("Out")), {2}, {3, 6}));
  EXPECT_TRUE(holds(std::get<Tensor>(all.at("Total")), {}, {3}));
  EXPECT_EQ(run_op("scale", inputs(), {}, Names{"Total"}).size(), 1U);
  EXPECT_REFUSED(ValueError, run_op("scale", inputs(), {{"bias", 1.0}}), "scale", "bias");
}

TEST_F(Registry, ListsKernelsInOrder) {
  const std::vector<KernelKey> listed = kernels();
  EXPECT_TRUE(std::ranges::is_sorted(listed));
  for (const KernelKey& key : {KernelKey{"scale"},
                               {"expand", DeviceKind::cpu, DType::boolean},
                               {"elementwise_mul", DeviceKind::cpu, DType::int64}}) {
    EXPECT_EQ(std::ranges::count(listed, key), 1) << key.op;
  }
}

TEST_F(Registry, MissNamesWhatIsRegistered) {
  EXPECT_REFUSED(ValueError, run_op("scael", inputs()), "scael", "scale", "lookup_table");
  EXPECT_REFUSED(TypeError, run_op("scale", {{"X", Tensor::from<int64_t>({1})}}), "scale", "int64",
                 "float32");
}

TEST_F(Registry, RefusesTakenAndUnknownNames) {
  EXPECT_REFUSED(ValueError, register_op({"expand", {"X"}, {}, {}, {"Out"}, {"X"}}), "expand");
  EXPECT_REFUSED(ValueError, register_kernel({"scale"}, scale), "scale");
  EXPECT_REFUSED(ValueError, register_kernel({"expand"}, scale), "expand");
  EXPECT_REFUSED(ValueError, register_kernel({"unheard_of"}, scale), "unheard_of");
}

TEST_F(Registry, KernelMayUseTheRegistry) {
  // Each repeat of this test needs a name of its own.
  const std::string name = "outer" + std::to_string(kernels().size());
  register_op({name, {"X"}, {}, {}, {"Out"}, {"X"}});
  register_kernel({name}, [](const OpCall& call) {
    return run_op("scale", call.inputs, {{"by", 2.0}}, call.outputs);
  });
  EXPECT_TRUE(holds(std::get<Tensor>(run_op(name, inputs()).at("Out")), {2}, {2, 4}));
}

}  // namespace
}  // namespace rowkit::test
