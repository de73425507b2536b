"""From JPEG files to batches of random crops: uint8 tensors of 3 x 224 x 224, flipped at random.

A transform is named by its function here, or is `decode_image`, which is shardkit's own.
"""

import io
import math
import random
import time
from importlib import import_module

import numpy as np
import torch
from PIL import Image

from benchmarks.contenders.tasks import BATCH_SIZE, WORKERS
from benchmarks.frame import time_epochs
from benchmarks.samples import Samples

SIDE = 224


def pillow(payloads):
    """What torchvision's RandomResizedCrop does to a Pillow image, without its overhead."""
    crops = []
    for data in payloads:
        image = Image.open(io.BytesIO(data))
        image = image.crop(_random_box(*image.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        crops.append(np.asarray(image))
    return {"image": torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)}


def torchvision(payloads):
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2

    transform = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])
    files = (torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in payloads)
    return {"image": torch.stack([transform(decode_jpeg(file)) for file in files])}


def one_core(library, samples, url, transform):
    """Time epochs in this process, with no worker."""
    samples = Samples(*samples)
    if transform == "decode_image":
        loader = _own_loader(url, threads=0)
        return time_epochs(samples.count, lambda: _consume(samples, loader))
    epochs, collate = import_module(library).epochs(url, BATCH_SIZE), globals()[transform]
    return time_epochs(samples.count, lambda: _consume(samples, map(collate, next(epochs))))


def bare_pillow(samples):
    """Time Pillow's open, crop and resize on bytes in memory, with no batch and no tensor."""
    payloads = [payload for payload, _ in Samples(*samples).load()]

    def epoch():
        for data in payloads:
            image = Image.open(io.BytesIO(data))
            image.crop(_random_box(*image.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)

    return time_epochs(len(payloads), epoch)


def both_cores(library, samples, url, transform, step_seconds):
    """Return the rate after the first batch, and the share of that time spent in steps."""
    samples = Samples(*samples)
    if transform == "decode_image":
        loader = _own_loader(url, threads=WORKERS)
    else:
        loader = import_module(library).loader(url, globals()[transform], BATCH_SIZE, WORKERS)
    steps = _consume(samples, loader, step_seconds)
    seconds = steps[-1][1] - steps[0][0]
    return {
        "rate": (samples.count - BATCH_SIZE) / seconds,
        "efficiency": sum(end - start for start, end in steps) / seconds,
    }


def _own_loader(url, threads):
    from shardkit import Loader, Stream

    stream = Stream(url).decode_image(SIDE, crop="random", flip=True)
    return Loader(stream, BATCH_SIZE, threads=threads)


def _consume(samples, batches, step_seconds=0):
    """Check an epoch of batches, and return when each one's step began and ended."""
    count, steps = 0, []
    for batch in batches:
        began, images = time.perf_counter(), batch["image"]
        if images.shape[1:] != (3, SIDE, SIDE) or images.dtype != torch.uint8:
            raise ValueError(f"a batch is {images.dtype} of {images.shape}")
        if not images[:, :, ::32, ::32].flatten(1).any(1).all():
            raise ValueError("a picture is blank")
        count += len(images)
        time.sleep(step_seconds)
        steps.append((began, time.perf_counter()))
    if count != samples.count:
        raise ValueError(f"delivered {count:,} of {samples.count:,} pictures")
    return steps


def _random_box(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height
