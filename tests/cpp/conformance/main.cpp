// Besides GoogleTest's flags:
//   --backend=MODULE  loads a back end and tests its first device in place of the CPU
//   --seed=TEXT       draws other shapes, layouts and values
#include <exception>
#include <filesystem>
#include <iostream>
#include <span>
#include <string_view>

#include "conformance/conformance.h"

int main(int argc, char** argv) try {
  constexpr std::string_view kBackend = "--backend=";
  constexpr std::string_view kSeed = "--seed=";
  rowkit::test::Settings& settings = rowkit::test::settings();
  // GoogleTest lists the variants while it starts, so the device is chosen before that.
  for (const std::string_view argument : std::span(argv, argc)) {
    if (argument.starts_with(kSeed)) settings.seed = argument.substr(kSeed.size());
    if (argument.starts_with(kBackend)) {
      const auto module = std::filesystem::absolute(argument.substr(kBackend.size()));
      settings.device.kind = rowkit::load_backend(module);
    }
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
