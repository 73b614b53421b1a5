"""Answers with a 4-bit Llama, from a folder or a download of 270 MB. Extra: llm."""

import sys

import hushnet

checkpoint = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
program = hushnet.compile_llm(checkpoint)
for piece in program.generate("Why is the sky blue?", max_tokens=60):
    print(piece, end="", flush=True)
print()
