"""Another project finds an installed rowkit, after its source has gone and its prefix has moved."""

import shutil

from outside import VERSION, run, table_server

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(rowkit ${WANTED} REQUIRED)
foreach(program train_table use_modules)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE rowkit::rowkit)
endforeach()
"""

USE_MODULES = """
#include <iostream>
#include <rowkit/rowkit.h>

int main(int, char** argv) try {
  const rowkit::RemoteTable table({argv[1]}, "w");
  const auto ids = rowkit::Tensor::from(std::vector<int64_t>{7});
  std::cout << rowkit::lookup(table, ids).to_vector<float>()[0] << '\\n';
  ids.to({rowkit::DeviceKind::ascend, 0});
} catch (const rowkit::DeviceError& error) {
  std::cout << error.what();
}
"""


def test_installed_package_trains(source, tmp_path):
    project, prefix = tmp_path / "user", tmp_path / "moved"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(PROJECT)
    (project / "use_modules.cpp").write_text(USE_MODULES)
    shutil.copy(source / "examples/train_table.cpp", project)

    run("cmake", "-Bbuild/cpp", "-GNinja", "-DROWKIT_CUDA=OFF", folder=source)
    run("cmake", "--build", "build/cpp", folder=source)
    run("cmake", "--install", "build/cpp", "--prefix", tmp_path / "first", folder=source)
    (tmp_path / "first").rename(prefix)
    shutil.rmtree(source)

    configure = ["cmake", "-Bbuild", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "not accepted" in run(*configure, "-DWANTED=0.1", folder=project, succeeds=False)
    run(*configure, f"-DWANTED={VERSION}", folder=project)
    run("cmake", "--build", "build", folder=project)
    assert "step 200" in run("build/train_table", folder=project)
    with table_server(prefix / "bin/rowkit-serve", project) as (_, endpoint):
        value, error = run("build/use_modules", endpoint, folder=project).splitlines()
    assert value == "14"
    # Only the module knows the name of the SDK that it misses.
    assert "CANN" in error
