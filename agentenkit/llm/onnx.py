"""Runs a sentence-transformers model in this process, from its ONNX export."""

import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import Tokenizer

from agentenkit.conf import ModelConfig
from agentenkit.llm import local
from agentenkit.utils import background

DEFAULT_TOKENS = 256
TEXTS_AT_ONCE = 16

_lock = background.per_process(threading.Lock)
_models = background.per_process(lambda: cache(OnnxModel))


def load(model: ModelConfig) -> "OnnxModel":
    options = {key: model.options[key] for key in ("file", "revision", "pooling", "threads") if key in model.options}
    with _lock():
        return _models()(model.name.removeprefix(local.ONNX_PREFIX), model.context_tokens or DEFAULT_TOKENS, **options)


class OnnxModel:
    def __init__(
        self,
        name: str,
        max_tokens: int,
        *,
        file: str = "onnx/model.onnx",
        revision: str | None = None,
        pooling: str = "mean",
        threads: int = 0,
    ) -> None:
        if pooling not in ("mean", "cls"):
            raise ValueError('The option "pooling" must be "mean" or "cls".')
        self.pooling = pooling
        self.tokenizer = _tokenizer(_path(name, "tokenizer.json", revision), max_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Otherwise its threads keep the processor busy while they wait for work.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        path = _path(name, file, revision)
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def embed(self, texts: list[str]) -> list[Any]:
        # Texts of similar length go together, so that little time is spent on padding.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors: dict[int, Any] = {}
        for start in range(0, len(order), TEXTS_AT_ONCE):
            indexes = order[start : start + TEXTS_AT_ONCE]
            vectors.update(zip(indexes, self._run([texts[index] for index in indexes]), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def _run(self, texts: list[str]) -> Any:
        encoded = self.tokenizer.encode_batch(texts)
        columns = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        arrays = {name: np.array([getattr(each, key) for each in encoded], np.int64) for name, key in columns.items()}
        tokens = self.session.run(None, {each.name: arrays[each.name] for each in self.session.get_inputs()})[0]
        pooled = tokens[:, 0] if self.pooling == "cls" else (tokens * arrays["attention_mask"][:, :, None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def _tokenizer(path: str, max_tokens: int) -> Any:
    """The options are set in the file's format, which stayed the same when tokenizers 1.0 changed its methods."""
    described = json.loads(Path(path).read_bytes())
    described["truncation"] = {"max_length": max_tokens, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    padding = described.get("padding") or {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    # The file may ask for a fixed length. Pad to the longest text instead.
    described["padding"] = padding | {"strategy": "BatchLongest"}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _path(name: str, file: str, revision: str | None) -> str:
    """`name` is a folder or a repository. A file that was downloaded is used as it is, so the vectors stay the same."""
    if Path(name).is_dir():
        return str(Path(name, file))
    try:
        return hf_hub_download(name, file, revision=revision, local_files_only=True)
    except LocalEntryNotFoundError:
        return hf_hub_download(name, file, revision=revision)
