// Reads the arguments of pooled lookups.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "arrays.h"
#include "rowkit/features.h"

namespace rowkit::python {

inline PoolMode to_mode(const Argument& argument) {
  return static_cast<PoolMode>(to_choice(argument, {"sum", "mean", "sqrt", "max"}));
}

inline std::optional<Array> to_weights(std::string_view op, nb::handle weights) {
  return weights.is_none() ? std::nullopt : std::optional(to_array({op, "weights", weights}));
}

/// The arguments that the operators on many tables share.
struct ManyTables {
  ManyTables(std::string_view op, nb::handle given_tables, nb::handle given_features,
             nb::handle ids, nb::handle bags, nb::handle bag_format, nb::handle weights)
      : tables({op, "table", given_tables}) {
    const Argument list{op, "features", given_features};
    for (const nb::handle item : to_list(list, "a list")) {
      features.push_back({to_integer(list.with(nb::object(item[0]))),
                          to_mode({op, "mode", nb::object(item[1])}),
                          to_optional_integer({op, "padding_idx", nb::object(item[2])})});
    }
    const Device device = tables.tensors.empty() ? Device{} : tables.tensors[0].device();
    batch.ids = held.emplace_back(to_ids({op, "ids", ids}, device)).tensor;
    batch.format = static_cast<BagFormat>(
        to_choice({op, "bag_format", bag_format}, {"offsets", "starts", "lengths", "rows"}));
    if (batch.format != BagFormat::rows) {
      const char* name = batch.format == BagFormat::lengths ? "lengths" : "offsets";
      batch.bags = held.emplace_back(to_ids({op, name, bags}, device)).tensor;
    }
    if (auto array = to_weights(op, weights))
      batch.weights = held.emplace_back(*std::move(array)).tensor;
  }

  ArrayList tables;
  std::vector<Feature> features;
  FeatureBatch batch;
  std::vector<Array> held;
};

}  // namespace rowkit::python
