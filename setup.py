"""Serves both catkin and pip; the name and version come from package.xml, and the libraries from requirements.py."""

import os
import runpy
import sys

from catkin_pkg.python_setup import generate_distutils_setup
from setuptools import find_packages, setup

HERE = os.path.dirname(os.path.abspath(__file__))
LIBRARIES = runpy.run_path(os.path.join(HERE, "src", "velodyne_eval", "requirements.py"))["LIBRARIES"]

# catkin passes an option that only Debian's own setuptools knows. This means the same to any.
if "--install-layout=deb" in sys.argv:
    sys.argv[sys.argv.index("--install-layout=deb")] = "--install-lib=$base/lib/python3/dist-packages"

setup(
    **generate_distutils_setup(
        package_xml_path=HERE,
        packages=find_packages("src"),
        package_dir={"": "src"},
        package_data={"velodyne_eval": ["py.typed", "data/*/*", "report/templates/*"]},
        entry_points={"console_scripts": ["velodyne-eval = velodyne_eval.cli.main:main"]},
        python_requires=">=3.8",
        install_requires=[library.requirement for library in LIBRARIES],
        extras_require={
            "bags": ["rosbags>=0.9.23"],
            "benchmark": ['ir-sim; python_version >= "3.10"'],
            "dask": ["dask[distributed]"],
            "onnx": ["onnx>=1.14", "onnxruntime>=1.16"],
            "train": ["stable-baselines3>=2.0"],
            "test": [
                "hypothesis",
                "import-linter",
                "mypy",
                "psutil",
                "pytest",
                "pytest-xdist",
                "ruff",
                "selenium",
                "types-PyYAML",
            ],
        },
    )
)
