#include "ops/epmap.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "ops/naming_errors.h"

namespace rowkit {
namespace {

/// Bounds the connections of a program whose servers keep moving.
constexpr size_t kMostTables = 1024;

struct Connections {
  RemoteOptions options;
  std::map<std::vector<Section>, std::shared_ptr<const ServedRows>> tables{};
};

std::mutex mutex;
/// Replaced with the options. Never destroyed, as other threads may be in a call at exit.
std::shared_ptr<Connections>& current = *new auto(std::make_shared<Connections>());

// A child must not inherit the lock from a thread that it does not have.
void unlock() { mutex.unlock(); }
[[maybe_unused]] const int fork_handler = pthread_atfork([] { mutex.lock(); }, unlock, unlock);

}  // namespace

std::vector<Section> sections_of(const Node& node) {
  const std::vector<std::string> endpoints = node.strings("epmap");
  if (endpoints.empty()) return {};
  const std::vector<std::string> tables = node.strings("table_names");
  const std::vector<int64_t> heights = node.integers("height_sections");
  if (tables.size() != endpoints.size() || heights.size() != endpoints.size()) {
    node.fail("epmap, table_names and height_sections have ", endpoints.size(), ", ", tables.size(),
              " and ", heights.size(), " entries, expected one each for every shard");
  }
  std::vector<Section> sections(endpoints.size());
  for (size_t i = 0; i < sections.size(); ++i)
    sections[i] = {{endpoints[i], tables[i]}, heights[i]};
  return sections;
}

std::shared_ptr<const ServedRows> epmap_rows(const std::vector<Section>& sections) {
  std::unique_lock lock(mutex);
  const std::shared_ptr<Connections> connections = current;
  auto& tables = connections->tables;
  if (const auto found = tables.find(sections); found != tables.end()) return found->second;
  lock.unlock();
  auto rows = std::make_shared<const ServedRows>(sections, connections->options);
  lock.lock();
  if (tables.size() == kMostTables) tables.clear();
  return tables.emplace(sections, rows).first->second;
}

void forget_epmap_rows(const std::vector<Section>& sections) {
  const std::scoped_lock lock(mutex);
  current->tables.erase(sections);
}

void set_epmap_options(const RemoteOptions& options) {
  auto fresh = std::make_shared<Connections>(Connections{
      naming_errors<ValueError>("set_epmap_options", [&] { return checked_options(options); })});
  const std::scoped_lock lock(mutex);
  current.swap(fresh);
}

}  // namespace rowkit
