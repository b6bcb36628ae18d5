#!/usr/bin/env python3
"""Writes sentences as MiniLM's inputs. With no arguments, it makes configs/sentences.npz."""

import argparse
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

SENTENCES = ["The horses ran abreast.", "One model runs on every accelerator."]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "configs/sentences.npz")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer(arguments.sentences, padding=True, truncation=True, return_token_type_ids=True)
    np.savez(arguments.output, allow_pickle=False, **{name: np.array(ids, np.int64) for name, ids in tokens.items()})


if __name__ == "__main__":
    main()
