"""The Trainer and Accelerate. Both keep global state, so each test has processes of its own."""

from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader

import shardkit
from tests.support.numbered import flat, number_of, numbers_of
from tests.support.orders import KINDS, first_tokens, loader_of, with_new_weights
from tests.support.pages import class_from
from tests.support.warm import on_ranks

pytestmark = pytest.mark.slow


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.batches = []

    def forward(self, labels):
        self.batches.append(labels.tolist())
        return {"loss": self.weight.square().sum(), "logits": labels * 1.0}


def collate(samples):
    return {"labels": torch.tensor(numbers_of(samples))}


def new_trainer(folder, output, recipe=True, **options):
    import transformers
    from transformers.trainer_callback import ExportableState

    names = {"transformers": transformers, "ExportableState": ExportableState, "shardkit": shardkit}
    state, trainer = (
        class_from("trainers.md", "hugging_face.py", name, **names)
        for name in ("LoaderState", "StreamingTrainer")
    )
    if not recipe:
        del trainer.get_resumed_dataloader
    arguments = transformers.TrainingArguments(
        output,
        per_device_train_batch_size=4,
        remove_unused_columns=False,
        use_cpu=True,
        disable_tqdm=True,
        **{"num_train_epochs": 3, **options},
    )
    dataset = shardkit.Dataset(folder)
    return trainer(Recorder(), arguments, collate, dataset, callbacks=[state()] * recipe)


def resume_from_each_checkpoint(folder, output, options):
    """Return the unbroken run's batches, and those after each checkpoint by its step."""

    def train(checkpoint, **changes):
        trainer = new_trainer(folder, output, **options | changes)
        try:
            trainer.train(checkpoint and str(checkpoint))
        except AttributeError as error:
            return str(error)
        return trainer.model.batches

    unbroken = train(None)
    checkpoints = sorted(output.glob("checkpoint-*"))
    return unbroken, {int(path.name[11:]): train(path, save_strategy="no") for path in checkpoints}


@pytest.mark.parametrize(
    ("options", "batches_done"),
    [
        ({"save_steps": 1}, list(range(1, 10))),
        ({"save_strategy": "epoch"}, [3, 6, 9]),
        ({"save_steps": 1, "gradient_accumulation_steps": 2}, [2, 3, 5, 6, 8, 9]),
        ({"save_steps": 4, "ignore_data_skip": True}, [4, 8, 9]),
        ({"save_steps": 4, "restore_callback_states_from_checkpoint": True}, [4, 8, 9]),
    ],
    ids=str,
)
def test_the_recipe_resumes_from_every_checkpoint(dataset_of, tmp_path, options, batches_done):
    [(unbroken, resumed)] = on_ranks(
        1, resume_from_each_checkpoint, dataset_of(11), tmp_path, options
    )
    plain = shardkit.Loader(shardkit.Stream(dataset_of(11), seed=42), 4, collate_fn=numbers_of)
    assert unbroken == flat(plain for _ in range(3))
    assert [resumed[step] for step in sorted(resumed)] == [unbroken[n:] for n in batches_done]


def test_without_the_recipe_a_resume_is_exact_or_refused(dataset_of, tmp_path):
    options = {"recipe": False, "save_steps": 1}
    [(unbroken, resumed)] = on_ranks(
        1, resume_from_each_checkpoint, dataset_of(7), tmp_path, options
    )
    assert [resumed[step] for step in (2, 4)] == [unbroken[2:], unbroken[4:]]
    assert all("get_resumed_dataloader" in resumed[step] for step in (1, 3, 5))


def as_labels(samples):
    return {"labels": torch.tensor(first_tokens(samples))}


def train_on(kind, documents, output, checkpoint=None, **mixing):
    loader = loader_of(kind, documents, as_labels, **mixing)
    saving = {"save_strategy": "no"} if checkpoint else {"save_steps": 1}
    trainer = new_trainer(documents, output, num_train_epochs=2, **saving)
    trainer.get_train_dataloader = lambda: loader
    trainer.train(checkpoint and str(output / f"checkpoint-{checkpoint}"))
    return trainer.model.batches


def resume_every_kind(documents, output):
    for kind in KINDS:
        plain = loader_of(kind, documents)
        unbroken = train_on(kind, documents, output / kind)
        assert unbroken == list(plain) + list(plain), kind
        done = len(plain) + 1
        assert train_on(kind, documents, output / kind, done) == unbroken[done:], kind
    for done in (4, 6):
        resumed = train_on("mix", documents, output / "mix", done, weights=(1, 3))
        assert resumed == with_new_weights(documents, done, (1, 3), epochs=2), done


def test_the_recipe_resumes_mixes_buckets_and_rows_and_takes_new_weights(documents, tmp_path):
    on_ranks(1, resume_every_kind, documents, tmp_path)


def predict_rows_and_a_mix(documents, output):
    rows, trainer = shardkit.Dataset(documents).sequences(4), new_trainer(documents, output)
    trainer.data_collator = as_labels
    for data in (rows, shardkit.Mix({"a": rows[:4], "b": rows[4:]})):
        assert sorted(trainer.predict(data).label_ids) == sorted(first_tokens(rows))


def test_rows_and_a_mix_are_predicted_once_each(documents, tmp_path):
    on_ranks(2, predict_rows_and_a_mix, documents, tmp_path)


def numbers_or_refusal(read):
    try:
        return sorted(map(int, read()))
    except shardkit.InputError as error:
        return str(error)


def read_streams_through_accelerate(folder, output):
    from accelerate import Accelerator, DataLoaderConfiguration

    def prepared(dispatch, stream):
        config = DataLoaderConfiguration(dispatch_batches=dispatch)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        loader = accelerator.prepare(DataLoader(stream.map(number_of), 4))
        return numbers_or_refusal(lambda: flat(map(accelerator.gather_for_metrics, loader)))

    def predicted(stream):
        return numbers_or_refusal(lambda: new_trainer(folder, output).predict(stream).predictions)

    split, whole = shardkit.Stream(folder), shardkit.Stream(folder, rank=0, world_size=1)
    refused = [predicted(split), prepared(True, split), prepared(False, split)]
    return refused, [predicted(whole), prepared(True, whole)]


def test_a_stream_that_would_be_split_twice_is_refused_with_a_remedy(dataset_of, tmp_path):
    for refused, remedied in on_ranks(2, read_streams_through_accelerate, dataset_of(30), tmp_path):
        assert all("rank=0, world_size=1" in message for message in refused)
        assert remedied == [list(range(30))] * 2


def save_and_load_with_accelerate(new_loader, output):
    from accelerate import Accelerator

    def new():
        loader, accelerator = new_loader(), Accelerator(cpu=True)
        assert accelerator.prepare(loader) is loader
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    (accelerator, loader), unbroken = new(), []
    for _ in range(2):
        for batch in loader:
            unbroken.append(batch)
            accelerator.save_state(output / str(len(unbroken)))
    accelerator.wait_for_everyone()
    for done in range(1, len(unbroken) + 1):
        accelerator, loader = new()
        accelerator.load_state(output / str(done))
        assert flat(loader for _ in range(loader.state_dict()["epoch"], 2)) == unbroken[done:]
    return flat(unbroken)


def accelerate_every_kind(folder, documents, output):
    for kind in KINDS:
        assert save_and_load_with_accelerate(partial(loader_of, kind, documents), output / kind)
    return save_and_load_with_accelerate(
        lambda: shardkit.Loader(shardkit.Stream(folder), 4, collate_fn=numbers_of), output
    )


def test_accelerate_resumes_a_registered_loader_from_every_step(dataset_of, documents, tmp_path):
    seen = on_ranks(2, accelerate_every_kind, dataset_of(19), documents, tmp_path)
    assert sorted(flat(seen)) == sorted([*range(19)] * 2)
