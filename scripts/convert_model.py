"""Downloads SmolLM2-1.7B-Instruct and writes it as a Q8_0 GGUF file for llama.cpp.

conda-forge's llama.cpp ships no converter, and the upstream one needs PyTorch. This one knows
only this model. install_model.sh runs it in a venv that has gguf and huggingface_hub.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
Q8_0 = gguf.GGMLQuantizationType.Q8_0

Config = dict[str, Any]
Tensor = NDArray[np.float32]


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Reads safetensors directly, since NumPy has no bfloat16 for a library to load it into."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}; only BF16 is supported")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            bits = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            # A bfloat16 is the upper half of a float32.
            yield name, (bits << 16).view(np.float32).reshape(entry["shape"])


def interleave_halves(weight: Tensor, heads: int) -> Tensor:
    """Reorders each head's rows: the checkpoint rotates i with i + d/2, llama.cpp with i + 1."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_hyperparameters(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_name(MODEL)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    settings = json.loads((source / "tokenizer_config.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)  # The chat template opens with it already.
    writer.add_chat_template(settings["chat_template"])


def add_weights(writer: gguf.GGUFWriter, source: Path, config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_tensors(source / "model.safetensors"):
        if name.endswith("q_proj.weight"):
            weight = interleave_halves(weight, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            weight = interleave_halves(weight, config["num_key_value_heads"])
        gguf_name = names[name.removesuffix(".weight")] + ".weight"
        if weight.ndim == 1:  # llama.cpp needs the norms in float32.
            writer.add_tensor(gguf_name, weight)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(weight, Q8_0), raw_dtype=Q8_0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path, help="the directory to download the model into")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    args = parser.parse_args()

    source = Path(snapshot_download(MODEL, allow_patterns=FILES, cache_dir=args.download))
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(args.output, "llama")
    add_hyperparameters(writer, config)
    add_tokenizer(writer, source)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
