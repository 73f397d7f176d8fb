"""pip builds rowkit from its source distribution, or from a git repository."""

import pytest
from outside import TRAINING_STEP, VERSION, distribution, run

REPORT_VERSION = "print(rk.__version__)"


def test_source_distribution_trains(environment):
    environment.build(distribution("*.tar.gz"))
    assert environment.python(TRAINING_STEP, REPORT_VERSION).strip() == VERSION


def test_git_url_trains(environment, source):
    (source / "PKG-INFO").unlink()
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add rowkit"]):
        run(*git, *command, folder=source)
    environment.build(f"git+{source.as_uri()}")
    assert environment.python(TRAINING_STEP, REPORT_VERSION).strip() == VERSION


@pytest.mark.parametrize(
    ("hide", "package"),
    [
        ("CMAKE_DISABLE_FIND_PACKAGE_hwy=ON", "libhwy-dev"),
        ("PTHREADPOOL_LIBRARY=OFF", "libpthreadpool-dev"),
    ],
)
@pytest.mark.parametrize(
    ("offline", "cause"), [("OFF", "download failed"), ("ON", "downloads are off")]
)
def test_missing_library_names_its_package(source, tmp_path, hide, package, offline, cause):
    definitions = [
        f"-D{hide}",
        f"-DFETCHCONTENT_FULLY_DISCONNECTED={offline}",
        f"-DROWKIT_MIRROR={(tmp_path / 'absent').as_uri()}",
    ]
    output = run("cmake", "-Bbuild", "-GNinja", *definitions, folder=source, succeeds=False)
    error = " ".join(output.partition("CMake Error")[2].split())
    assert cause in error
    assert f"Install {package} " in error


def test_missing_compiler_names_its_package(environment, source, tmp_path):
    output = environment.build(source, f"CMAKE_CXX_COMPILER={tmp_path}/absent", succeeds=False)
    assert "install: g++ python3-dev" in output
