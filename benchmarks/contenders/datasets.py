"""Hugging Face datasets: uncompressed Arrow files, mapped into memory."""

import datasets
import numpy as np

datasets.disable_progress_bars()


def write(samples, folder):
    payloads, labels = zip(*samples, strict=True)
    datasets.Dataset.from_dict({"bin": payloads, "cls": labels}).save_to_disk(folder)


def epochs(url, batch_size):
    """Its fastest full shuffle. `shuffle().iter()` is slower, and so is a DataLoader."""
    opened, rng = dataset(url), np.random.default_rng(0)
    while True:
        order = rng.permutation(len(opened)).tolist()
        starts = range(0, len(order), batch_size)
        yield (opened[order[start : start + batch_size]]["bin"] for start in starts)


def dataset(url):
    return datasets.load_from_disk(url)
