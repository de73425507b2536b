"""Each way in which Lightning saves, resumed and held against the unbroken run."""

import warnings
from itertools import islice

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, OnExceptionCheckpoint

import shardkit
from tests.support.numbered import flat, numbers_of
from tests.support.orders import KINDS, loader_of, with_new_weights
from tests.support.pages import class_from

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
LoaderState = class_from("trainers.md", "lit.py", "LoaderState", lightning=lightning)
STEPS, EPOCHS = 4, 3


class Recorder(lightning.LightningModule):
    def __init__(self, estimates=False, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.batches, self.estimates, self.fails_at = [], estimates, fails_at

    def training_step(self, batch, _):
        if len(self.batches) == self.fails_at:
            raise InterruptedError
        self.batches.append(list(batch))
        return self.weight.square()

    def validation_step(self, batch, _):
        return batch

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.fixture
def new_loader(dataset_of):
    def make(**options):
        return shardkit.Loader(shardkit.Stream(dataset_of(15)), 4, collate_fn=numbers_of, **options)

    return make


@pytest.fixture
def epochs(new_loader):
    loader = new_loader()
    return [list(loader) for _ in range(EPOCHS)]


def new_trainer(*callbacks, max_epochs=EPOCHS, **options):
    return lightning.Trainer(
        max_epochs=max_epochs,
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
        **options,
    )


@pytest.mark.parametrize(
    ("saving", "options", "recipe"),
    [
        ({"every_n_train_steps": 1}, {}, False),
        ({"every_n_train_steps": 1}, {}, True),
        ({"every_n_train_steps": 1}, {"accumulate_grad_batches": 2}, False),
        ({}, {}, False),
        ({}, {}, True),
        ({}, {"limit_train_batches": 1}, False),
        ({}, {"limit_train_batches": 3}, False),
        ({}, {"limit_train_batches": 3}, True),
        ({}, {"val_check_interval": 1.0}, False),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 1.0}, False),
        ({}, {"val_check_interval": 2}, False),
        ({}, {"val_check_interval": 2}, True),
    ],
    ids=str,
)
def test_every_checkpoint_resumes(new_loader, epochs, tmp_path, saving, options, recipe):
    """With the manual's callback, the model also reads `estimated_stepping_batches`."""

    def fit(checkpoint, *callbacks):
        model, loader = Recorder(estimates=recipe), new_loader()
        validation = new_loader() if "val_check_interval" in options else None
        trainer = new_trainer(*callbacks, *[LoaderState(loader)] * recipe, **options)
        trainer.fit(model, loader, validation, ckpt_path=checkpoint)
        return model.batches

    unbroken = fit(None, ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saving))
    assert unbroken == flat(epoch[: options.get("limit_train_batches")] for epoch in epochs)
    checkpoints = list(tmp_path.glob("step=*.ckpt"))
    assert len(checkpoints) >= EPOCHS
    for path in checkpoints:
        done = int(path.stem[5:]) * options.get("accumulate_grad_batches", 1)
        assert fit(path) == unbroken[done:], path.stem


@pytest.mark.parametrize("estimates", [False, True])
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_the_default_checkpoint_needs_no_change_to_the_script(
    new_loader, epochs, tmp_path, options, estimates
):
    new_trainer(ModelCheckpoint(tmp_path), max_epochs=1).fit(Recorder(), new_loader())
    model, [path] = Recorder(estimates), tmp_path.iterdir()
    new_trainer().fit(model, new_loader(**options), ckpt_path=path)
    assert model.batches == flat(epochs[1:])


def test_a_module_that_makes_a_new_stream_for_each_epoch(new_loader, epochs, tmp_path):
    def fit(checkpoint, *callbacks):
        model = Recorder()
        model.train_dataloader = new_loader
        new_trainer(*callbacks, reload_dataloaders_every_n_epochs=1).fit(
            model, ckpt_path=checkpoint
        )
        return model.batches

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    assert fit(None, saver) == flat(epochs)
    for step in (2, 4, 6):
        assert fit(tmp_path / f"step={step}.ckpt") == flat(epochs)[step:], step


@pytest.mark.parametrize("steps", [STEPS + 2, 2 * STEPS])
def test_an_epoch_that_max_steps_has_ended_counts_as_done(new_loader, epochs, tmp_path, steps):
    first, second, loader = Recorder(), Recorder(), new_loader()
    trainer = new_trainer(LoaderState(loader), max_steps=steps)
    trainer.fit(first, loader)
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    loader = new_loader()
    new_trainer(LoaderState(loader)).fit(second, loader, ckpt_path=tmp_path / "saved.ckpt")
    assert (first.batches, second.batches) == (flat(epochs)[:steps], epochs[2])


@pytest.mark.parametrize("failing", [STEPS, STEPS + 2, 2 * STEPS - 1])
def test_the_recipe_repeats_a_step_that_raised(new_loader, epochs, tmp_path, failing):
    first, second, loader = Recorder(fails_at=failing), Recorder(), new_loader()
    with pytest.raises(InterruptedError):
        new_trainer(LoaderState(loader), OnExceptionCheckpoint(tmp_path)).fit(first, loader)
    loader = new_loader()
    new_trainer(LoaderState(loader)).fit(second, loader, ckpt_path=tmp_path / "on_exception.ckpt")
    assert first.batches + second.batches == flat(epochs)


def test_a_second_fit_goes_on_with_new_epochs(new_loader, epochs):
    model, loader = Recorder(), new_loader()
    for count in (2, 1):
        new_trainer(max_epochs=count).fit(model, loader)
    assert model.batches == flat(epochs)


def test_each_call_of_validate_test_and_predict_reads_one_epoch(new_loader, epochs):
    trainer, loader = new_trainer(), new_loader()
    trainer.validate(Recorder(), loader)
    trainer.test(Recorder(), loader)
    assert trainer.predict(Recorder(), loader) == epochs[2]


def test_fabric_saves_and_loads_a_loader(new_loader, epochs, tmp_path):
    fabric, first, second = lightning.Fabric(accelerator="cpu"), new_loader(), new_loader()
    seen = list(first) + list(islice(first, 2))
    fabric.save(tmp_path / "saved", {"loader": first})
    fabric.load(tmp_path / "saved", {"loader": second})
    assert seen + list(second) + list(second) == flat(epochs)


def test_the_recipe_repeats_a_step_during_which_it_was_saved(new_loader, epochs, tmp_path):
    """As Lightning's handler of SLURM's signal does."""

    class Saver(lightning.Callback):
        def on_before_backward(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / str(trainer.global_step))

    loader = new_loader()
    new_trainer(LoaderState(loader), Saver()).fit(Recorder(), loader)
    for done in (STEPS, STEPS + 2, 2 * STEPS - 1):
        model, loader = Recorder(), new_loader()
        new_trainer(LoaderState(loader)).fit(model, loader, ckpt_path=tmp_path / str(done))
        assert model.batches == flat(epochs)[done:], done


def trained(loader, checkpoint=None, *callbacks, recipe=False):
    model, trainer = Recorder(), new_trainer(*callbacks, *[LoaderState(loader)] * recipe)
    trainer.fit(model, loader, ckpt_path=checkpoint)
    return model.batches


def savers(folder):
    """They save each step as `step=N`, and each epoch's end as `end-step=N`."""
    return (
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "end-{step}", save_top_k=-1),
    )


@pytest.mark.parametrize("kind", KINDS)
def test_mixes_buckets_and_rows_resume_with_no_callback(documents, tmp_path, kind):
    plain = loader_of(kind, documents)
    unbroken, steps = trained(loader_of(kind, documents), None, *savers(tmp_path)), len(plain)
    assert unbroken == flat(plain for _ in range(EPOCHS))
    for name, done in [("end-step", steps), ("step", steps + 1)]:
        resumed = trained(loader_of(kind, documents), tmp_path / f"{name}={done}.ckpt")
        assert resumed == unbroken[done:]


@pytest.mark.parametrize("recipe", [False, True])
def test_a_mix_takes_new_weights_exactly_or_with_a_warning(documents, tmp_path, recipe):
    trained(loader_of("mix", documents), None, *savers(tmp_path), recipe=recipe)
    for name, done in [("end-step", 4), ("step", 4), ("step", 6)]:
        loader = loader_of("mix", documents, weights=(1, 3))
        with warnings.catch_warnings(record=True, action="always") as heard:
            resumed = trained(loader, tmp_path / f"{name}={done}.ckpt", recipe=recipe)
        warned = any("docs/trainers.md" in str(each.message) for each in heard)
        assert warned == (name == "end-step" and not recipe)
        assert warned or resumed == with_new_weights(documents, done, (1, 3), EPOCHS)


def test_a_mix_that_was_not_resumed_gets_no_such_warning(documents):
    trainer = new_trainer(limit_train_batches=1, check_val_every_n_epoch=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*docs/trainers.md")
        trainer.fit(Recorder(), loader_of("mix", documents), loader_of("mix", documents))
    assert trainer.global_step == EPOCHS
