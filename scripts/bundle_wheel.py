"""Makes a wheel self-contained: copies in the libraries that it loads, with their licences.

The licences are those of Debian's packages, so this runs on Debian or Ubuntu.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

# A path below the wheel's folder of licences, and its text.
Licence = tuple[str, str]

REMOTE_HEADER_LIBRARIES = {"libprotozero-dev", "nlohmann-json3-dev"}


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def notice(header: str) -> str:
    """What a C++ header says before its first directive."""
    return header.partition("\n#")[0]


def copied_packages(dist_info: Path) -> set[str]:
    """The Debian packages from which auditwheel took libraries."""
    bill = json.loads((dist_info / "sboms/auditwheel.cdx.json").read_text())
    return {component["name"] for component in bill["components"]} - {"rowkit"}


def debian_licences(packages: set[str]) -> Iterator[Licence]:
    """With the common texts that they refer to."""
    for package in packages:
        text = Path("/usr/share/doc", package, "copyright").read_text()
        yield f"{package}/copyright", text
        for common in Path("/usr/share/common-licenses").iterdir():
            if re.search(rf"{re.escape(str(common))}(?![-.]?\w)", text):
                yield f"common-licenses/{common.name}", common.read_text()


def nanobind_licences() -> Iterator[Licence]:
    """nanobind is compiled into the extension, and robin-map into nanobind."""
    files = {file.name: file for file in metadata.files("nanobind") or []}
    yield "nanobind/LICENSE", files["LICENSE"].read_text()
    yield "robin-map/LICENSE", notice(files["robin_map.h"].read_text())


def cuda_licences() -> Iterator[Licence]:
    """CUDA's runtime and CUB are compiled into the CUDA module."""
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    files = [
        *toolkit.glob("EULA.txt"),
        *toolkit.glob("**/nvidia_cuda_runtime*/licenses/*"),
        *Path("/usr/share/doc").glob("cuda-cudart-*/copyright"),
        *Path("/usr/share/doc").glob("nvidia-cuda-dev/copyright"),
    ]
    if not files:
        sys.exit(f"The wheel has the CUDA module, but the licence of {toolkit} was not found.")
    yield "cuda/LICENSE", files[0].read_text()
    sort = next(toolkit.glob("**/cub/device/device_radix_sort.cuh"))
    yield "cub/LICENSE", notice(sort.read_text())


def add_licences(tree: Path) -> None:
    [dist_info] = tree.glob("*.dist-info")
    licences = [*debian_licences(copied_packages(dist_info)), *nanobind_licences()]
    if (tree / "rowkit/librowkit_remote.so").exists():
        licences += debian_licences(REMOTE_HEADER_LIBRARIES)
    if (tree / "rowkit/librowkit_cuda.so").exists():
        licences += cuda_licences()
    for name, text in licences:
        path = dist_info / "licenses" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path, help="where the new wheel goes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run_module("auditwheel", "repair", "-z0", "-w", work, arguments.wheel)
        run_module("wheel", "unpack", "-d", work / "unpacked", *work.glob("*.whl"))
        [tree] = (work / "unpacked").iterdir()
        add_licences(tree)
        arguments.folder.mkdir(exist_ok=True)
        run_module("wheel", "pack", "-d", arguments.folder, tree)


if __name__ == "__main__":
    main()
