"""Streams a language model's answer, with its key-value cache kept on the device."""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, decoders

import atlas
from catalog import MODELS
from export import exported

CHUNK, CONTEXT = 128, 1024
# How each model is prompted, and the token that ends its answer.
FORMATS = {
    "smollm2": ("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", "<|im_end|>"),
    "distilgpt2": ("<|endoftext|>{}", "<|endoftext|>"),
    "gpt2": ("<|endoftext|>{}", "<|endoftext|>"),
}


def generate(session: atlas.Session, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, until the context is full. Each run is given only what the cache has not seen."""
    session.reset_state()
    tokens, seen = list(prompt), 0
    while len(tokens) < CONTEXT:
        end = min(seen + CHUNK, len(tokens))
        feed = {
            "input_ids": [tokens[seen:end]],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(seen, end)[None],
        }
        (logits,), seen = session.run(None, feed), end
        if seen == len(tokens):
            tokens.append(int(logits[0, -1].argmax()))
            yield tokens[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", choices=FORMATS, default="smollm2")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    template, last = FORMATS[arguments.model]
    tokenizer = Tokenizer.from_file(hf_hub_download(MODELS[arguments.model].repository, "tokenizer.json"))
    prompt = tokenizer.encode(template.format(arguments.prompt)).ids
    if len(prompt) >= CONTEXT:
        parser.error(f"the prompt has {len(prompt)} tokens, and the context holds {CONTEXT}")
    session = atlas.Session(
        exported(arguments.model),
        arguments.device,
        precision="auto",
        dims={"batch": 1, "seq": (1, CHUNK), "past": (0, CONTEXT), "total": (1, CONTEXT)},
        state={"past.*": "present.*"},
    )

    text, count, start = decoders.DecodeStream(), 0, time.perf_counter()
    for token in itertools.islice(generate(session, prompt), max(arguments.tokens, 0)):
        if token == tokenizer.token_to_id(last):
            break
        count += 1
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()
    print(f"{count} tokens, {count / (time.perf_counter() - start):.0f} a second on {session.device}", file=sys.stderr)


if __name__ == "__main__":
    main()
