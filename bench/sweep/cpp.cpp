// The sweep's way into the C++ API. Arguments have the names of generator.py.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "rowkit/rowkit.h"

namespace {

using namespace rowkit;
using Result = std::variant<Tensor, SparseRows, BinaryGrads>;
using Call = std::function<Result()>;

struct Job {
  std::map<std::string, Tensor> arguments;
  std::optional<SparseRows> keyed;
  Call call;

  const Tensor& operator[](const std::string& name) const { return arguments.at(name); }
  std::optional<Tensor> optional(const std::string& name) const {
    return arguments.contains(name) ? std::optional((*this)[name]) : std::nullopt;
  }
  template <class T>
  T number(const std::string& name) const {
    return *(*this)[name].data<T>();
  }
  Dims dims(const std::string& name) const {
    return Dims(std::span<const int64_t>((*this)[name].to_vector<int64_t>()));
  }
  std::optional<int64_t> padding() const {
    if (!arguments.contains("padding_idx")) return std::nullopt;
    return number<int64_t>("padding_idx");
  }
  Table table() const { return keyed ? Table(*keyed) : Table((*this)["table"]); }
};

/// Copies the arguments, so that a call looks nothing up.
template <class F, class... Arguments>
Call bound(F function, const Arguments&... arguments) {
  return [=] { return Result(function(arguments...)); };
}

Call broadcast_call(const Job& job, const std::string& op) {
  const std::optional<Tensor> out = job.optional("out");
  if (op == "add") return bound(add, job["x"], job["y"], BinaryOptions{.out = out});
  if (op == "mul") {
    const auto product = [](const auto&... all) { return mul(all...); };
    return bound(product, job["x"], job["y"], BinaryOptions{.out = out});
  }
  if (op == "add_grad")
    return bound(add_grad, job["grad"], job.dims("x_shape"), job.dims("y_shape"),
                 BinaryGradOptions{});
  if (op == "mul_grad")
    return bound(mul_grad, job["grad"], job["x"], job["y"], BinaryGradOptions{});
  if (op == "tile") return bound(tile, job["x"], job.dims("times"), TileOptions{out});
  if (op == "tile_grad")
    return bound(tile_grad, job["grad"], job.dims("x_shape"), job.dims("times"));
  return bound(sum, job["x"], SumOptions{job.dims("axes")});
}

Call step_call(const Job& job, const std::string& rule) {
  const std::map<std::string, optim::Rule> rules{
      {"SGD", optim::Rule::sgd}, {"Adagrad", optim::Rule::adagrad}, {"Adam", optim::Rule::adam}};
  const auto optimizer = std::make_shared<optim::Optimizer>(
      rules.at(rule), job["table"], optim::Options{.lr = job.number<double>("lr")});
  return [optimizer, ids = job["ids"], grad = job["grad"]] {
    optimizer->step(SparseRows(ids, grad, optimizer->table().shape()[0]));
    return Result(optimizer->table());
  };
}

Call pooled_call(const Job& job, const std::string& op, const std::string& mode) {
  const auto with_bags = [&](auto function, const auto& options, const auto&... grad) {
    return bound(function, grad..., job.table(), job["ids"], job["offsets"], options);
  };
  if (op == "pooled_weights_grad")
    return with_bags(pooled_weights_grad, LookupGradOptions{job.padding()}, job["grad"]);
  const std::map<std::string, PoolMode> modes{{"sum", PoolMode::sum},
                                              {"mean", PoolMode::mean},
                                              {"sqrt", PoolMode::sqrt},
                                              {"max", PoolMode::max}};
  const PoolOptions options{modes.at(mode), job.optional("weights"), job.padding(),
                            job.optional("out")};
  if (op == "pooled_lookup") return with_bags(pooled_lookup, options);
  return job.number<bool>("sparse") ? with_bags(sparse_pooled_lookup_grad, options, job["grad"])
                                    : with_bags(pooled_lookup_grad, options, job["grad"]);
}

Call lookup_call(const Job& job, const std::string& op) {
  if (op == "lookup")
    return bound(lookup, job.table(), job["ids"],
                 LookupOptions{job.padding(), job.optional("out")});
  const auto gradient = [&](auto function) {
    return bound(function, job["grad"], job["ids"], job.number<int64_t>("num_rows"),
                 LookupGradOptions{job.padding()});
  };
  return job.number<bool>("sparse") ? gradient(sparse_lookup_grad) : gradient(lookup_grad);
}

}  // namespace

extern "C" {

Job* new_job() { return new Job; }
void free_job(Job* job) { delete job; }

void set_argument(Job* job, const char* name, void* data, const char* dtype, int rank,
                  const int64_t* shape, const int64_t* strides) {
  const auto dims = [&](const int64_t* entries) {
    return Dims(std::span(entries, static_cast<size_t>(rank)));
  };
  const DType element =
      *std::ranges::find_if(kDTypes, [&](DType each) { return name_of(each) == dtype; });
  job->arguments[name] = Tensor::borrow(data, element, dims(shape), {dims(strides)});
}

/// `variant` is a step's rule, or the mode of pooling.
void prepare(Job* job, const char* op, const char* variant) {
  const std::string name = op;
  if (const auto keys = job->optional("keys"))
    job->keyed.emplace(*keys, (*job)["table"], job->number<int64_t>("key_space"));
  if (name == "step") {
    job->call = step_call(*job, variant);
  } else if (name.starts_with("pooled")) {
    job->call = pooled_call(*job, name, variant);
  } else {
    job->call = name.starts_with("lookup") ? lookup_call(*job, name) : broadcast_call(*job, name);
  }
}

void run(const Job* job) { job->call(); }

void run_and_copy(const Job* job) {
  const Result result = job->call();
  const Tensor& first = (*job)["result 0"];
  if (const auto* tensor = std::get_if<Tensor>(&result)) first.copy_from(*tensor);
  if (const auto* rows = std::get_if<SparseRows>(&result)) first.copy_from(rows->to_dense());
  if (const auto* grads = std::get_if<BinaryGrads>(&result)) {
    first.copy_from(grads->dx.value_or(Tensor()));
    (*job)["result 1"].copy_from(grads->dy.value_or(Tensor()));
  }
}
}
