// PaddlePaddle's operators, as thin layers over the typed functions.
#include "ops/named_ops.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ops/epmap.h"
#include "ops/lookup.h"
#include "ops/routing.h"
#include "ops/table_grad.h"
#include "rowkit/broadcast.h"

namespace rowkit {
namespace {

Padding padding_of(const Node& node) {
  const int64_t index = node.integer("padding_idx", -1);
  if (index < -1) node.fail("padding_idx is ", index, ", expected -1 for none, or 0 or more");
  return {index == -1 ? std::nullopt : std::optional(index), true};
}

/// `lookup_table` wants a last dimension of 1, and drops it.
Tensor ids_of(const Node& node) {
  const Tensor& ids = node.tensor("Ids");
  if (node.op().starts_with("lookup_table_v2")) return ids;
  if (ids.rank() == 0 || ids.shape().back() != 1) {
    node.fail("Ids has shape ", ids.shape(), ", expected a last dimension of 1");
  }
  Dims shape = ids.shape();
  Dims strides = ids.strides();
  shape.truncate(ids.rank() - 1);
  strides.truncate(ids.rank() - 1);
  return ids.view(shape, strides);
}

Table table_of(const Node& node) {
  const auto* keyed = node.input_if<SparseRows>("W");
  return keyed != nullptr ? Table(*keyed) : Table(node.tensor("W"));
}

bool is_remote(const Node& node) { return !node.strings("epmap").empty(); }

void expect_table(const Node& node) {
  if (sections_of(node).empty() && !node.has("W")) node.fail("the input W is missing");
}

/// With an `epmap`, W may be left out, and only its width and dtype count.
void expect_like_w(const Node& node, std::string_view name, const Tensor& rows) {
  if (!node.has("W")) return;
  const Tensor& table = table_of(node).values();
  if (table.rank() != 2) node.fail("W has shape ", table.shape(), ", expected rank 2");
  if (rows.dtype() != table.dtype())
    node.fail<TypeError>(name, " is ", rows.dtype(), ", expected ", table.dtype(), " like W");
  if (rows.shape().back() != table.shape()[1]) {
    node.fail(name, " has rows of width ", rows.shape().back(), ", expected rows of W's width, ",
              table.shape()[1]);
  }
}

std::optional<KernelKey> remote_kernel(const Node& node) {
  if (!is_remote(node)) return std::nullopt;
  const DType dtype = node.op().ends_with("_grad") ? node.tensor("Out@GRAD").dtype()
                                                   : epmap_rows(sections_of(node))->dtype();
  return KernelKey{node.op(), node.tensor("Ids").device().kind, dtype};
}

Values lookup_table_in(const Node& node, const Table& table) {
  const Tensor ids = ids_of(node);
  const Call call = table_call(node.op(), "W", table, ids);
  return {{"Out", node.with_lod_of("Ids", lookup_in(call, table, ids, padding_of(node)))}};
}

Values lookup_table(const Node& node) {
  if (!is_remote(node)) return lookup_table_in(node, table_of(node));
  const std::vector<Section> sections = sections_of(node);
  try {
    const auto served = epmap_rows(sections);
    expect_like_w(node, "the servers' table", served->form());
    return lookup_table_in(node, *served);
  } catch (const IndexError&) {
    throw;
  } catch (const Error&) {
    // The servers may have been restarted with other rows than those that are remembered.
    forget_epmap_rows(sections);
    throw;
  }
}

Values lookup_table_grad(const Node& node) {
  const Tensor& grad = node.tensor("Out@GRAD");
  const bool remote = is_remote(node);
  const Call call(node.op(), remote ? "Out@GRAD" : "W", remote ? grad : table_of(node).values(),
                  Takes::floats);
  if (!remote) call.expect_rank("W", table_of(node).values(), 2);
  call.expect_values("Out@GRAD", grad);
  const int64_t height =
      remote ? shard_edges(call, node.integers("height_sections")).back() : table_of(node).height();
  const RowTerms terms = gradient_terms(call, grad, ids_of(node), height, padding_of(node));
  expect_like_w(node, "Out@GRAD", grad);
  if (node.flag("is_sparse")) return {{"W@GRAD", sparse_sum(call, terms)}};
  return {{"W@GRAD", node.with_lod_of("W", dense_sum(call, terms))}};
}

Values elementwise(const Node& node) {
  const bool multiplies = node.op() == "elementwise_mul";
  const Tensor& y = node.tensor("Y");
  if (const auto* sparse = node.input_if<SparseRows>("X"); sparse != nullptr && multiplies) {
    return {{"Out", mul(*sparse, y)}};
  }
  const Tensor& x = node.tensor("X");
  const BinaryOptions options{.axis = node.integer("axis", -1)};
  Tensor out = multiplies ? mul(x, y, options) : add(x, y, options);
  const bool x_leads = x.rank() == out.rank() || options.axis == 0;
  return {{"Out", x_leads ? node.with_lod_of("X", std::move(out)) : Value(std::move(out))}};
}

Values elementwise_grad(const Node& node) {
  const Tensor& grad = node.tensor("Out@GRAD");
  const Tensor& x = node.tensor("X");
  const Tensor& y = node.tensor("Y");
  const Call call(node.op(), "Out@GRAD", grad, Takes::numbers);
  call.expect_values("X", x);
  call.expect_values("Y", y);
  const BinaryGradOptions options{node.integer("axis", -1),
                                  {node.wants("X@GRAD"), node.wants("Y@GRAD")}};
  const BinaryGrads grads = node.op() == "elementwise_mul_grad"
                                ? mul_grad(grad, x, y, options)
                                : add_grad(grad, x.shape(), y.shape(), options);
  Values outputs;
  if (grads.dx) outputs.emplace("X@GRAD", node.with_lod_of("X", *grads.dx));
  if (grads.dy) outputs.emplace("Y@GRAD", node.with_lod_of("Y", *grads.dy));
  return outputs;
}

Dims expand_times_of(const Node& node) {
  std::string source = "expand_times";
  if (node.has("expand_times_tensor")) source = "expand_times_tensor";
  if (node.has("ExpandTimes")) source = "ExpandTimes";
  const std::vector<int64_t> times = node.has(source) ? node.counts(source) : node.integers(source);

  const Tensor& x = node.tensor("X");
  if (x.rank() == 0) node.fail("X has rank 0, expected 1 or more");
  if (std::ssize(times) != x.rank() || std::ranges::min(times) < 1) {
    node.fail(source, " is (", joined(times), "), expected a positive count for each dimension of ",
              x.shape());
  }
  return Dims(times);
}

Values expand(const Node& node) {
  return {{"Out", node.with_lod_of("X", tile(node.tensor("X"), expand_times_of(node)))}};
}

Values expand_grad(const Node& node) {
  const Tensor& grad = node.tensor("Out@GRAD");
  const Tensor& x = node.tensor("X");
  Call(node.op(), "Out@GRAD", grad, Takes::numbers).expect_values("X", x);
  return {{"X@GRAD", node.with_lod_of("X", tile_grad(grad, x.shape(), expand_times_of(node)))}};
}

OpSchema gradient_schema(OpSchema schema, std::vector<std::string> outputs) {
  schema.name += "_grad";
  schema.inputs.emplace_back("Out@GRAD");
  schema.outputs = std::move(outputs);
  return schema;
}

}  // namespace

std::vector<BuiltinOp> builtin_ops() {
  std::vector<BuiltinOp> ops;
  for (const char* name : {"lookup_table", "lookup_table_v2"}) {
    const OpSchema schema{
        .name = name,
        .inputs = {"Ids"},
        .optional_inputs = {"W"},
        .attributes = {"padding_idx", "is_sparse", "epmap", "table_names", "height_sections"},
        .outputs = {"Out"},
        .dispatch_on = {"W"},
        .check = expect_table};
    ops.push_back({schema, Takes::floats, lookup_table, remote_kernel});
    ops.push_back(
        {gradient_schema(schema, {"W@GRAD"}), Takes::floats, lookup_table_grad, remote_kernel});
  }
  for (const char* name : {"elementwise_add", "elementwise_mul"}) {
    const OpSchema schema{.name = name,
                          .inputs = {"X", "Y"},
                          .attributes = {"axis"},
                          .outputs = {"Out"},
                          .dispatch_on = {"X"}};
    ops.push_back({schema, Takes::numbers, elementwise});
    ops.push_back(
        {gradient_schema(schema, {"X@GRAD", "Y@GRAD"}), Takes::numbers, elementwise_grad});
  }
  const OpSchema schema{.name = "expand",
                        .inputs = {"X"},
                        .optional_inputs = {"ExpandTimes", "expand_times_tensor"},
                        .attributes = {"expand_times"},
                        .outputs = {"Out"},
                        .dispatch_on = {"X"}};
  ops.push_back({schema, Takes::anything, expand});
  ops.push_back({gradient_schema(schema, {"X@GRAD"}), Takes::numbers, expand_grad});
  return ops;
}

bool is_inert_attribute(const std::string& name) {
  static const std::set<std::string> inert{
      // Placement and bookkeeping, on every node.
      "op_callstack", "op_device", "op_namescope", "op_role", "op_role_var", "with_quant_attr",
      "is_test",
      // The choice of a kernel library, and its int8 scales, which no dtype here uses.
      "use_cudnn", "use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type",
      "use_quantizer", "Scale_x", "Scale_y", "Scale_out", "x_data_format", "y_data_format",
      // Parameter-server training.
      "entry", "entry_config", "grad_inplace", "is_distributed", "remote_prefetch", "slot",
      "table_class", "trainer_id"};
  return inert.contains(name);
}

}  // namespace rowkit
