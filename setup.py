"""Serves both catkin and pip; the name and version come from package.xml."""

import os
import sys

from catkin_pkg.python_setup import generate_distutils_setup
from setuptools import find_packages, setup

# catkin passes an option that only Debian's own setuptools knows. This means the same to any.
if "--install-layout=deb" in sys.argv:
    sys.argv[sys.argv.index("--install-layout=deb")] = "--install-lib=$base/lib/python3/dist-packages"

setup(
    **generate_distutils_setup(
        package_xml_path=os.path.dirname(os.path.abspath(__file__)),
        packages=find_packages("src"),
        package_dir={"": "src"},
        package_data={"velodyne_eval": ["py.typed", "data/*/*", "report/templates/*"]},
        entry_points={"console_scripts": ["velodyne-eval = velodyne_eval.cli.main:main"]},
        python_requires=">=3.8,<3.13",
        install_requires=[
            "gymnasium>=0.29",
            "jinja2>=3.0",
            "junitparser>=3.1",
            "lxml>=4.5",
            "matplotlib>=3.6",
            "numba>=0.58,<0.69",  # The kernels use its internals, so each new version is tested first.
            "numpy>=1.22",
            "pillow>=8",
            "pydantic>=2.5",
            "pyyaml>=5.3",
            "rich>=13",
            "scipy>=1.10",
            "shapely>=2.0",
            "squaternion>=0.3",
            "torch>=1.10",
            "trimesh>=4.0",
        ],
        extras_require={
            "benchmark": ['ir-sim; python_version >= "3.10"'],
            "dask": ["dask[distributed]"],
            "onnx": ["onnx>=1.14", "onnxruntime>=1.16"],
            "train": ["stable-baselines3>=2.0"],
            "test": ["hypothesis", "import-linter", "mypy", "psutil", "pytest", "ruff", "selenium", "types-PyYAML"],
        },
    )
)
