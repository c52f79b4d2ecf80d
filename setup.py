import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "trainer/__init__.py").read_text())[0]
TENSORFLOW = ">=2.22,<2.23"  # The edits that make Horovod build are checked against this series.
TRITON = "triton>=3.7,<3.8"  # `kernels/gpu/ptx.py` edits the PTX that this series writes.
TASKS = ("multilabel", "classify", "regress", "tag", "mlm", "qa", "retrieval", "rerank")
READERS = {"xlsx": ["openpyxl>=3.1,<4"]}
TRACKERS = {"mlflow": ["mlflow-skinny>=3.19,<4"], "wandb": ["wandb>=0.32,<1"]}
ONNX = ["onnx>=1.17,<2", "onnxruntime>=1.20,<2"]

setup(
    name="trainer",
    version=VERSION,
    description="Fine-tune BERT on one laptop or a Kubernetes GPU cluster, under Horovod",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0",
    python_requires=">=3.11,<3.15",  # TensorFlow 2.22 has no wheels for later ones.
    packages=find_packages(include=["trainer", "trainer.*"]),
    package_data={"": ["*.jsonl", "*.html", "*.css", "*.cc", "*.h", "*.pyi", "py.typed"]},
    entry_points={
        "console_scripts": ["trainer = trainer.cli.main:main"],
        "trainer.tasks": [f"{name} = trainer.tasks.{name}:SPEC" for name in TASKS],
    },
    install_requires=[
        f"tensorflow{TENSORFLOW}",
        "boto3>=1.36,<2",
        "chardet>=7.8,<8",
        "filelock>=3.13,<5",
        "huggingface_hub>=2,<3",
        "jinja2>=3.1,<4",
        "kubernetes>=37,<38",
        "numpy>=2,<3",
        "psutil>=5.9",
        "pyarrow>=15",
        "pyyaml>=6,<7",
        "regex>=2023.3",  # Unlike `re`, it can time a match out.
        "safetensors>=0.5,<1",
        "scikit-learn>=1.5,<2",
        "scipy>=1.13,<2",
        "sentencepiece>=0.2.1,<1",
        "tokenizers>=0.21,<1",
        "tqdm>=4.66,<5",
        # Horovod's launcher needs these; `trainer install-horovod` builds Horovod itself.
        "cloudpickle>=3,<4",
        "packaging>=23",
    ],
    extras_require={
        "gpu": [f"tensorflow[and-cuda]{TENSORFLOW}", TRITON],
        "pytorch": ["torch>=2.6"],  # Only to read pytorch_model.bin.
        "onnx": ONNX,
        **READERS,
        **TRACKERS,
        "dev": [
            *(package for packages in (READERS | TRACKERS).values() for package in packages),
            *ONNX,
            "build",
            "datasets",
            "duckdb",
            "hypothesis",
            "import-linter",
            "matplotlib",
            "mlflow",  # The server, which mlflow-skinny cannot run.
            "mypy",
            "onnxscript",  # For torch.onnx, in the benchmarks.
            "pandas",
            "peft",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "pytorch-crf",
            "ruff",
            "sentence-transformers",
            "seqeval",
            "tensorboard",
            "torch",
            "transformers",
            TRITON,
            "types-PyYAML",
            "types-tqdm",
        ],
    },
)
