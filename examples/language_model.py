"""A tiny Llama on a mix of packed text, stopped on two ranks and resumed on three with new weights.

    python examples/language_model.py

It makes up stories and code, takes their bytes as tokens, and downloads nothing. For your own text,
replace `make_texts` and `tokenise`. On GPUs, start `train` with torchrun.
"""

import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

import shardkit

END_OF_TEXT, LENGTH, BATCH_SIZE = 256, 128, 4


def make_texts():
    animals = ["fox", "heron", "otter", "badger", "wren"]
    stories = [f"The {animals[n % 5]} walked {n} miles. " * (1 + n % 3) for n in range(600)]
    code = [f"def times_{n}(x):\n    return {n} * x\n" for n in range(600)]
    return {"stories": stories, "code": code}


def tokenise(text):
    return {"tokens.npy": np.array([*text.encode(), END_OF_TEXT], np.uint16)}


def open_rows(folder, name):
    return shardkit.Dataset(folder / name).sequences(LENGTH, method="best_fit")


def make_model():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=END_OF_TEXT + 1, num_hidden_layers=2, **sizes))


def packed_loss(model, tokens, position_ids):
    # Position 0 is padding or a piece's first token, and nothing in the row predicts either.
    labels = tokens.masked_fill(position_ids == 0, -100)
    # With a cache or an attention_mask, the model would let documents attend to each other.
    return model(input_ids=tokens, position_ids=position_ids, labels=labels, use_cache=False).loss


def train(folder, weights, steps):
    mix = shardkit.Mix({name: open_rows(folder, name) for name in weights}, weights=weights)
    loader = shardkit.Loader(shardkit.Stream(mix), BATCH_SIZE)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (folder / "checkpoint.pt").exists():
        for name, state in torch.load(folder / "checkpoint.pt").items():
            parts[name].load_state_dict(state)

    replica, rows = DistributedDataParallel(model), []
    for batch in islice(loader, steps):
        loss = packed_loss(replica, batch["tokens.npy"], batch["position_ids"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows += zip(batch["__source__"], batch["__key__"], strict=True)

    rows_by_rank = [None] * dist.get_world_size()
    dist.all_gather_object(rows_by_rank, rows)
    if dist.get_rank() == 0:  # The loader's state is the same on every rank.
        torch.save(
            {name: part.state_dict() for name, part in parts.items()}, folder / "checkpoint.pt"
        )
        with open(folder / "rows.txt", "a") as log:
            log.writelines(f"{source} {key}\n" for own in rows_by_rank for source, key in own)
        counts = Counter(source for own in rows_by_rank for source, _ in own)
        print(
            f"{len(rows_by_rank)} ranks read {dict(sorted(counts.items()))}, loss {loss:.2f}",
            flush=True,
        )


def run_rank(rank, ranks, folder, weights, steps):
    meeting = (folder / f"rendezvous-{ranks}").as_uri()
    dist.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    train(folder, weights, steps)
    dist.destroy_process_group()


@torch.no_grad()
def compare_losses(folder):
    model = make_model()
    model.load_state_dict(torch.load(folder / "checkpoint.pt")["model"])
    row = open_rows(folder, "code")[7]
    tokens, position_ids, segment_ids = (
        torch.from_numpy(row[name]) for name in ("tokens.npy", "position_ids", "segment_ids")
    )
    packed = packed_loss(model, tokens[None], position_ids[None])
    documents = [tokens[segment_ids == n][None] for n in range(1, segment_ids.max() + 1)]
    losses = [model(input_ids=each, labels=each).loss.item() for each in documents]
    alone = np.average(losses, weights=[each.numel() - 1 for each in documents])
    print(f"a row's loss is {packed:.5f}, and that of its {len(documents)} documents {alone:.5f}")


def main(folder):
    torch.manual_seed(0)
    for name, texts in make_texts().items():
        shardkit.pack(texts, folder / name, fn=tokenise)
    for ranks, weights in [(2, {"stories": 0.7, "code": 0.3}), (3, {"stories": 0.4, "code": 0.6})]:
        arguments = (ranks, folder, weights, 15)
        torch.multiprocessing.start_processes(run_rank, arguments, ranks, start_method="fork")
    rows = (folder / "rows.txt").read_text().splitlines()
    print(f"{len(rows)} rows were read, {len(set(rows))} of them different")
    compare_losses(folder)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
