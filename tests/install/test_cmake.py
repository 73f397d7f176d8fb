"""Another project finds an installed rowkit, after its source has gone and its prefix has moved."""

import shutil

from outside import VERSION, run

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(user CXX)
find_package(rowkit ${WANTED} REQUIRED)
foreach(program train_table use_ascend)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE rowkit::rowkit)
endforeach()
"""

USE_ASCEND = """
#include <iostream>
#include <rowkit/rowkit.h>

int main() try {
  rowkit::Tensor::zeros({1}, rowkit::DType::float32, {rowkit::DeviceKind::ascend, 0});
} catch (const rowkit::DeviceError& error) {
  std::cout << error.what();
}
"""


def test_installed_package_trains(source, tmp_path):
    project, prefix = tmp_path / "user", tmp_path / "moved"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(PROJECT)
    (project / "use_ascend.cpp").write_text(USE_ASCEND)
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
    # Only the module knows the name of the SDK that it misses.
    assert "CANN" in run("build/use_ascend", folder=project)
