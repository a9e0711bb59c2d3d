import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.search(r'^__version__ = "(.+)"', (HERE / "tts_ds/__init__.py").read_text(encoding="utf-8"), re.M)[1]

EVALUATION = [
    "distillmos>=0.9",
    "jiwer>=3",
    "opencc>=1.4",
    "resemblyzer==0.1.4",
    "transformers>=4.49",
    "whisper-normalizer>=0.1.15",
]
SERVING = ["fastapi>=0.115", "uvicorn>=0.30"]
# An export is run once before it is written.
ONNX = ["onnx>=1.17", "onnxruntime>=1.20"]

setup(
    name="tts-ds",
    version=VERSION,
    description="Text-to-speech pretraining on DeepSpeed",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0",
    license_files=["LICENSE"],
    python_requires=">=3.11",
    packages=[*find_packages(include=["tts_ds", "tts_ds.*"]), "tts_ds.recipes", "tts_ds.ds_configs", "tts_ds.launch"],
    package_dir={"tts_ds.ds_configs": "ds_configs", "tts_ds.launch": "launch"},
    package_data={
        "tts_ds": ["py.typed"],
        "tts_ds.recipes": ["*.yaml"],
        "tts_ds.report": ["templates/*"],
        "tts_ds.serve": ["page.html"],
        "tts_ds.ds_configs": ["*.json"],
        "tts_ds.launch": ["*.sh"],
    },
    install_requires=[
        "av>=19",
        "babel>=2.16",
        "braceexpand>=0.1.7",
        # train/engine/ uses private parts of DeepSpeed: test them before raising the bound.
        "deepspeed>=0.20.3,<0.21",
        # This wheel holds espeak-ng, whose version a trained model must keep.
        "espeakng-loader>=0.2.4,<0.3",
        "filelock>=3.13",
        "fsspec[http]>=2024.6",
        "huggingface-hub>=0.34",
        "ijson>=3.2",
        "jinja2>=3.1",
        "langcodes[data]>=3.4",
        "numba>=0.60",
        "numpy>=1.26",
        "packaging>=22",
        "pillow>=10",
        "platformdirs>=4",
        "protobuf>=4.21",
        "psutil>=5.9",
        "pyarrow>=15",
        "pydantic>=2.7,<3",
        "pyyaml>=6",
        "regex>=2024.4",
        "safetensors>=0.4",
        "sentencepiece>=0.2",
        "soundfile>=0.12",
        "soxr>=0.4",
        # utils/torch_private.py uses private parts of torch: test them before raising the bound.
        "torch>=2.11,<2.15",
        "torchaudio>=2.11",
        "tqdm>=4.66",
        # The next two decide how numbers are read, which must not change under a trained model: see text/spoken/.
        "unicode-rbnf>=2.4.1,<2.5",
        "wetext>=0.1.8,<0.2",
        "wandb>=0.32",
        "webdataset>=1.0",
        "webencodings>=0.5",
    ],
    extras_require={
        "eval": EVALUATION,
        # The BigVGAN vocoder. NVIDIA's code comes with the weights, and imports these.
        "bigvgan": ["librosa>=0.10", "matplotlib>=3.8"],
        # Training the styletts2 family. Synthesis does not need it.
        "styletts2": ["transformers>=5"],
        # The lm family, and codecs for `encode`.
        "lm": ["peft>=0.18", "transformers>=5"],
        # Models from F5-TTS, whose tokenizer has a Chinese front end.
        "f5": ["pypinyin>=0.50", "rjieba>=0.2"],
        # `segment` and `score`.
        "segment": [*EVALUATION, "scipy>=1.11", "silero-vad>=6,<7"],
        # text.normalizer=nemo. The version is bounded because it decides how numbers are read.
        "nemo": ["nemo-text-processing>=1.2,<1.3"],
        "tensorboard": ["tensorboard>=2.16"],
        "s3": ["s3fs>=2024.6"],
        "serve": SERVING,
        "onnx": ONNX,
        "dev": [
            *ONNX,
            *SERVING,
            "openai",
            "hypothesis",
            "import-linter",
            "librosa>=0.10",
            "markdown-it-py",
            "matplotlib>=3.8",
            "moto[server]",
            "mypy",
            "peft>=0.18",
            "pypinyin>=0.50",
            "pytest",
            "pytest-xdist",
            "rjieba>=0.2",
            "ruff",
            "s3fs>=2024.6",
            "silero-vad>=6,<7",
            "tensorboard>=2.16",
            "types-PyYAML",
            "types-regex",
            "types-tqdm",
        ],
    },
    entry_points={"console_scripts": ["tts-ds = tts_ds.cli:main"]},
)
