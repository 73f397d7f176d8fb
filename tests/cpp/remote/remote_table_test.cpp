// The C++ client, against real servers.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <deque>
#include <fstream>

#include "core/message.h"
#include "remote/safetensors_file.h"
#include "rowkit/rowkit.h"
#include "support/expect.h"

namespace rowkit::test {
namespace {

using namespace std::chrono_literals;

class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> words) {
    words.insert(words.begin(), ROWKIT_SERVE);
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    EXPECT_EQ(posix_spawn(&pid_, ROWKIT_SERVE, &actions, nullptr, pointers.data(), environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string line;
    for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) line += c;
    close(ends[0]);
    endpoint_ = line.substr(line.rfind(' ') + 1);
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;

  /// A sanitizer's finding would show in the status.
  ~ServerProcess() {
    if (pid_ == 0) return;
    int status = -1;
    kill(pid_, SIGTERM);
    waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0);
  }

  const std::string& endpoint() const { return endpoint_; }

 private:
  pid_t pid_ = 0;
  std::string endpoint_;
};

class Remote : public testing::Test {
 protected:
  static constexpr int64_t kHeight = 30'000;
  static constexpr int64_t kWidth = 33;

  Remote() {
    for (int64_t i = 0; i < table.size(); ++i) table.data<float>()[i] = static_cast<float>(i) / 7;
    const std::string header = message(R"({"w":{"dtype":"F32","shape":[)", kHeight, ',', kWidth,
                                       R"(],"data_offsets":[0,)", table.bytes(), "]}}");
    std::ofstream(file) << safetensors_file(header, std::string(table.data<char>(), table.bytes()));
    for (const char* rows : {"--rows=0:4", "--rows=4:10", "--rows=10:30000"})
      endpoints.push_back(servers.emplace_back(std::vector<std::string>{file, rows}).endpoint());
  }
  ~Remote() override { unlink(file.c_str()); }

  Tensor table = Tensor::empty({kHeight, kWidth}, DType::float32);
  std::string file = message(testing::TempDir(), "rowkit-", getpid(), ".safetensors");
  std::deque<ServerProcess> servers;
  std::vector<std::string> endpoints;
  Tensor ids = Tensor::from<int32_t>({7, 1, 7, 4, 29'999, 10});
};

TEST_F(Remote, GivesTheLocalBits) {
  const RemoteTable remote({endpoints[2], endpoints[0], endpoints[1]}, "w");
  EXPECT_EQ(remote.edges(), (std::vector<int64_t>{0, 4, 10, kHeight}));
  std::vector<int64_t> many(2 * kHeight);
  for (int64_t i = 0; int64_t& id : many) id = i++ * 7919 % kHeight;
  for (const Tensor& some : {ids, Tensor::from(many)}) {
    EXPECT_TRUE(same_bits(lookup(remote, some, {7}), lookup(table, some, {7})));
    const Tensor offsets = Tensor::from<int64_t>({0, 3, 3, some.size()});
    for (const PoolMode mode : {PoolMode::sum, PoolMode::max}) {
      const PoolOptions options{.mode = mode, .padding_idx = 1};
      const Tensor pooled = pooled_lookup(table, some, offsets, options);
      EXPECT_TRUE(same_bits(pooled_lookup(remote, some, offsets, options), pooled));
      EXPECT_TRUE(same_bits(pooled_lookup_grad(pooled, remote, some, offsets, options),
                            pooled_lookup_grad(pooled, table, some, offsets, options)));
    }
  }
  EXPECT_REFUSED(IndexError, lookup(remote, Tensor::from<int64_t>({0, kHeight})), "ids[1]");
  EXPECT_REFUSED(ValueError, RemoteTable({endpoints[0], endpoints[2]}, "w"), "gap", "4:10");
}

TEST_F(Remote, RowsGoToTheDeviceOfTheIds) {
  const Device device{load_backend(TEST_BACKEND)};
  const Attributes attributes{{"epmap", endpoints},
                              {"table_names", std::vector<std::string>(3, "w")},
                              {"height_sections", std::vector<int64_t>{4, 6, kHeight - 10}}};
  const Values named =
      run_op("lookup_table_v2", {{"W", table}, {"Ids", ids.to(device)}}, attributes);
  for (const Tensor& out :
       {std::get<Tensor>(named.at("Out")), lookup(RemoteTable(endpoints, "w"), ids.to(device))}) {
    EXPECT_EQ(out.device(), device);
    EXPECT_TRUE(same_bits(out.to({}), lookup(table, ids)));
  }
}

TEST_F(Remote, OutlivesAServer) {
  const RemoteTable remote(endpoints, "w", {.timeout = 3s});
  servers.pop_back();
  EXPECT_REFUSED(RemoteError, lookup(remote, ids), "lookup", endpoints[2], "3 s");
  servers.emplace_back(
      std::vector<std::string>{file, "--rows=10:30000", "--listen=" + endpoints[2]});
  EXPECT_TRUE(same_bits(lookup(remote, ids), lookup(table, ids)));
}

}  // namespace
}  // namespace rowkit::test
