"""Answers with a 4-bit Llama on this device. Extra: llm. It downloads 270 MB, unless given a folder."""

import sys

import hushnet

checkpoint = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
program = hushnet.compile_llm(checkpoint)
for piece in program.generate("Why is the sky blue?", max_tokens=60):
    print(piece, end="", flush=True)
print()
