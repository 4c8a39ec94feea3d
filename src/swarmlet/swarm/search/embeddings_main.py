"""The embedding subprocess. A request is a JSON list of texts, and the response has one vector per text."""

import hashlib
import sys
from base64 import b64encode
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from tokenizers import Tokenizer, Truncation

from swarmlet.core.subprocess_main import serve_requests

_MAX_TOKENS = 256


class _OnnxModel:
    def __init__(self, tokenizer_path: str, onnx_path: str) -> None:
        self._tokenizer = Tokenizer.from_file(tokenizer_path).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(onnx_path, options, providers=["CPUExecutionProvider"])
        with Path(onnx_path).open("rb") as file:
            self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def embed_text(self, text: str) -> bytes:
        """Return one signed byte per dimension. In a quantized batch, texts would affect each other's vectors."""
        ids = np.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS)).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {node.name: inputs[node.name] for node in self._session.get_inputs()})[0]
        mean = output.reshape(-1, output.shape[-1]).mean(axis=0)
        return bytes((mean * 127 / np.abs(mean).max()).round().astype(np.int8))


@cache
def _load_model() -> _OnnxModel:
    return _OnnxModel(*sys.argv[1:])


def _handle_request(request: bytes) -> bytes:
    try:
        vectors = [b64encode(_load_model().embed_text(text)).decode() for text in orjson.loads(request)]
        return orjson.dumps({"model": _load_model().fingerprint, "vectors": vectors})
    except Exception as error:
        return orjson.dumps({"error": str(error)})


if __name__ == "__main__":
    serve_requests(_handle_request)
