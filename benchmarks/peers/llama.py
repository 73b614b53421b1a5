"""Runs in llama.cpp's environment: converts a checkpoint, and measures speed and perplexity."""

import ctypes
import json
import sys
import time
from pathlib import Path

import gguf
import llama_cpp as llama
import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
import numpy as np
from safetensors.numpy import load_file


def write_gguf(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]
    heads = config["num_attention_heads"]
    width = config["hidden_size"] // heads
    out = gguf.GGUFWriter(path, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads)
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    out.add_token_types([gguf.TokenType.NORMAL] * config["vocab_size"])
    out.add_token_merges(vocabulary["merges"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It turns neighbouring features.
            tensor = tensor[
                np.arange(len(tensor)).reshape(-1, 2, width // 2).swapaxes(1, 2).ravel()
            ]
        out.add_tensor(names.get_name(name, [".weight"]), tensor.astype(np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def convert(folder: str, path: str) -> dict:
    """To Q4_0 as `llama-quantize` makes it, which leaves the tied embedding at 8 bits."""
    write_gguf(Path(folder), whole := Path(path).with_suffix(".f32"))
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = llama.LLAMA_FTYPE_MOSTLY_Q4_0
    failed = llama.llama_model_quantize(bytes(whole), path.encode(), ctypes.byref(settings))
    whole.unlink()
    return {"failed": failed, "build": llama.llama_print_system_info().decode()}


class Context:
    def __init__(self, path: str, threads: int, flash_attention: int) -> None:
        model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = 512, flash_attention
        settings.n_threads = settings.n_threads_batch = threads
        self.handle = llama.llama_init_from_model(model, settings)
        self.batch = llama.llama_batch_init(512, 0, 1)

    def feed(self, tokens: list[int], position: int, all_scores: bool = False) -> None:
        if position == 0:
            llama.llama_memory_clear(llama.llama_get_memory(self.handle), False)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, position + i, 1
            batch.seq_id[i][0], batch.logits[i] = 0, all_scores or i == len(tokens) - 1
        if llama.llama_decode(self.handle, batch):
            sys.exit("llama.cpp failed.")


def speed(path: str, threads: int, tokens: list[int]) -> dict:
    """The best of a few runs, with and without flash attention."""
    prefill = decode = 0
    for flash_attention in (0, 1):
        context = Context(path, threads, flash_attention)
        for _ in range(2):
            began = time.perf_counter()
            context.feed(tokens, 0)
            read = time.perf_counter()
            for position, token in enumerate(tokens):
                context.feed([token], position)
            decode = max(decode, len(tokens) / (time.perf_counter() - read))
            prefill = max(prefill, len(tokens) / (read - began))
    return {"prefill": prefill, "decode": decode}


def losses(path: str, passages: list[list[int]], vocabulary: int) -> list[float]:
    context, found = Context(path, 2, 0), []
    for tokens in passages:
        context.feed(tokens, 0, all_scores=True)
        scores = np.ctypeslib.as_array(
            llama.llama_get_logits(context.handle), (len(tokens), vocabulary)
        )
        scores = scores[:-1] - scores[:-1].max(1, keepdims=True)
        each = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), tokens[1:]]
        found.append(float(each.mean()))
    return found


if __name__ == "__main__":
    quiet = llama.llama_log_callback(lambda *_: None)
    llama.llama_log_set(quiet, None)
    llama.llama_backend_init()
    action = {"convert": convert, "speed": speed, "losses": losses}[sys.argv[1]]
    print(json.dumps(action(*json.load(sys.stdin))))
