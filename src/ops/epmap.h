// The table servers that the attributes of a lookup_table node name.
#pragma once

#include <memory>
#include <vector>

#include "ops/node.h"
#include "ops/served_rows.h"

namespace rowkit {

/// From `epmap`, `table_names` and `height_sections`. None if `epmap` is empty.
std::vector<Section> sections_of(const Node& node);

/// The rows of these sections. Calls share them, and so their connections.
std::shared_ptr<const ServedRows> epmap_rows(const std::vector<Section>& sections);

/// Makes the next call ask the servers afresh what they have.
void forget_epmap_rows(const std::vector<Section>& sections);

}  // namespace rowkit
