"""Finds the sentences nearest in meaning to a query, with all-MiniLM-L6-v2."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import atlas

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, LONGEST = 32, 256
SENTENCES = [
    "Knead the dough, let it rise overnight, and put the bread in a hot oven.",
    "The night train to Vienna leaves from platform four.",
    "A compiler turns source code into instructions for a processor.",
    "Tomatoes want full sun and steady watering.",
    "The central bank raised interest rates by half a point.",
    "Whales sing to each other across hundreds of miles of ocean.",
    "She scored twice in the second half, and won the match.",
    "Take an umbrella: showers are likely this afternoon.",
]


class Embedder:
    def __init__(self, device: str) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(LONGEST)
        self.session = atlas.Session(
            hf_hub_download(REPOSITORY, "onnx/model.onnx"),
            device,
            precision="auto",
            dims={"batch_size": (1, BATCH), "sequence_length": (1, LONGEST)},
        )

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """A unit vector for each text. Each batch is padded only to its own longest."""
        batches = []
        for start in range(0, len(texts), BATCH):
            encodings = self.tokenizer.encode_batch(texts[start : start + BATCH])
            ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
            (states,) = self.session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            sums = np.sum(states, axis=1, where=mask[..., None] == 1)
            batches.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        return np.concatenate(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=["Will it rain today?", "What do marine mammals sound like?"])
    parser.add_argument("--sentences", type=Path, metavar="FILE", help="what to search, a sentence a line")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    lines = arguments.sentences.read_text().splitlines() if arguments.sentences else SENTENCES
    if not (sentences := [line for line in lines if line.strip()]):
        parser.error(f"{arguments.sentences} has no sentences")

    embedder = Embedder(arguments.device)
    similarities = embedder.embed(arguments.queries) @ embedder.embed(sentences).T
    for query, row in zip(arguments.queries, similarities):
        print(query)
        for best in np.argsort(-row)[:3]:
            print(f"  {row[best]:5.2f}  {sentences[best]}")


if __name__ == "__main__":
    main()
