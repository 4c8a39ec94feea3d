"""Locates a model's files and, when run as a subprocess, downloads them."""

import sys
from pathlib import Path

from swarmlet.core.subprocess_main import serve_requests

TOKENIZER_FILE = "tokenizer.json"
ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
"""In order of preference."""


def find_onnx_file(directory: Path) -> Path | None:
    """Return the ONNX file's path, or None unless `directory` contains both it and the tokenizer."""
    paths = (directory / name for name in ONNX_FILES if (directory / name).is_file())
    return next(paths, None) if (directory / TOKENIZER_FILE).is_file() else None


def _download_model(name: str, directory: str) -> str:
    """Return an error message, or an empty string on success. Each file is written atomically."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        hf_hub_download(name, TOKENIZER_FILE, local_dir=directory)
        for onnx_file in ONNX_FILES:
            try:
                hf_hub_download(name, onnx_file, local_dir=directory)
            except RemoteEntryNotFoundError:
                continue
            return ""
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return f"it has none of {', '.join(ONNX_FILES)}"


if __name__ == "__main__":
    serve_requests(lambda _: _download_model(*sys.argv[1:]).encode())
