// rowkit-serve.
#include <getopt.h>

#include <array>
#include <iostream>

#include "core/message.h"
#include "remote/safetensors.h"
#include "remote/server.h"

namespace rowkit::remote {
namespace {

constexpr std::string_view kUsage = R"(usage: rowkit-serve FILE.safetensors [options]

Serves one shard of a table over gRPC, until SIGTERM or SIGINT.

  --tensor NAME       the table; needed if the file has several
  --rows START:END    the shard, up to but not including END (default: all rows)
  --listen HOST:PORT  port 0 takes a free one (default: 127.0.0.1:0)
  --tls-cert FILE     the server's certificate chain,
  --tls-key FILE      its private key,
  --tls-ca FILE       and the authorities of its clients; needed except on loopback
  --help
)";

struct Arguments {
  std::string file;
  std::optional<std::string> tensor;
  std::optional<std::pair<int64_t, int64_t>> rows;
  Endpoint listen{"127.0.0.1", 0};
  std::optional<TlsFiles> tls;
};

std::pair<int64_t, int64_t> parse_rows(std::string_view text) {
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    const auto begin = parse_integer<int64_t>(text.substr(0, colon));
    const auto end = parse_integer<int64_t>(text.substr(colon + 1));
    if (begin && end && 0 <= *begin && *begin <= *end) return {*begin, *end};
  }
  fail<ValueError>("--rows is '", text, "', expected START:END with 0 <= START <= END");
}

Endpoint parse_listen(std::string_view text) {
  if (const auto endpoint = Endpoint::parse(text)) return *endpoint;
  fail<ValueError>("--listen is '", text, "', expected HOST:PORT, with an IPv6 host in brackets");
}

/// Null if they ask for help.
std::optional<Arguments> parse_arguments(int count, char** words) {
  enum Flag : uint8_t { kTensor, kRows, kListen, kCert, kKey, kAuthority, kHelp = 'h' };
  constexpr std::array<option, 8> kOptions{{{"tensor", required_argument, nullptr, kTensor},
                                            {"rows", required_argument, nullptr, kRows},
                                            {"listen", required_argument, nullptr, kListen},
                                            {"tls-cert", required_argument, nullptr, kCert},
                                            {"tls-key", required_argument, nullptr, kKey},
                                            {"tls-ca", required_argument, nullptr, kAuthority},
                                            {"help", no_argument, nullptr, kHelp},
                                            {}}};
  Arguments arguments;
  const auto tls = [&]() -> TlsFiles& {
    return arguments.tls ? *arguments.tls : arguments.tls.emplace();
  };
  for (int flag = 0; (flag = getopt_long(count, words, "h", kOptions.data(), nullptr)) != -1;) {
    if (flag == kHelp) return std::nullopt;
    if (flag == '?') fail<ValueError>("--help lists the options");
    if (flag == kTensor) arguments.tensor = optarg;
    if (flag == kRows) arguments.rows = parse_rows(optarg);
    if (flag == kListen) arguments.listen = parse_listen(optarg);
    if (flag == kCert) tls().cert = optarg;
    if (flag == kKey) tls().key = optarg;
    if (flag == kAuthority) tls().ca = optarg;
  }
  if (count - optind != 1)
    fail<ValueError>("expected one file, got ", count - optind, "; --help lists the options");
  if (arguments.tls && (tls().cert.empty() || tls().key.empty() || tls().ca.empty()))
    fail<ValueError>("TLS needs all of --tls-cert, --tls-key and --tls-ca");
  arguments.file = words[optind];
  return arguments;
}

ServedShard open_shard(const Arguments& arguments) try {
  const MappedFile file(arguments.file);
  const auto [name, table] = find_table(file.bytes(), arguments.tensor);
  const int64_t height = table.shape()[0];
  const auto [begin, end] = arguments.rows.value_or(std::pair(0, height));
  if (end > height)
    fail<ValueError>("--rows is ", begin, ':', end, ", outside the table's ", height, " rows");
  const Shard shard{height, table.shape()[1], table.dtype(), begin, end};
  return {file, name, shard,
          table.view({shard.rows(), shard.width}, table.strides(), begin * shard.row_bytes())};
} catch (const ValueError& error) {
  fail<ValueError>(arguments.file, ": ", error.what());
}

}  // namespace
}  // namespace rowkit::remote

int main(int count, char** words) try {
  using namespace rowkit::remote;
  if (const auto arguments = parse_arguments(count, words)) {
    serve(open_shard(*arguments), arguments->listen, arguments->tls);
  } else {
    std::cout << kUsage;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rowkit-serve: " << error.what() << '\n';
  return 1;
}
