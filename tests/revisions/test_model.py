"""Any run of changes, on any layout, reads as a plain dict that went through the same."""

import json
import tempfile
from itertools import count, islice
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shardkit
from tests.support.foreign_tars import write_tar
from tests.support.numbered import flat, payload

pytestmark = pytest.mark.filterwarnings("ignore")

FIELDS = ["a", "b", "c"]
randoms = st.randoms(use_true_random=True)


class Changes(RuleBasedStateMachine):
    """`model` maps each key to its fields, and `tags` to its tag. A table's fields are numbers."""

    @initialize(kind=st.sampled_from(["packed", "indexed", "table"]), random=randoms)
    def start(self, kind, random):
        self.scratch = tempfile.TemporaryDirectory()
        self.names = (Path(self.scratch.name, str(number)) for number in count())
        self.url, self.behind = next(self.names), next(self.names)
        self.kind, self.numbers = kind, count()
        self.size = random.choice([20, 20, 20_000])
        self.model, self.tags, self.job, self.has_layers = {}, {}, None, False
        self.append(random)
        self.append(random)

    def teardown(self):
        if hasattr(self, "scratch"):
            self.scratch.cleanup()

    def fields(self, names):
        numbers = {name: next(self.numbers) for name in names}
        if self.kind == "table":
            return numbers
        return {name: payload(number, self.size) for name, number in numbers.items()}

    def layout(self, random):
        sizes = {"block_size": random.choice([1, 4, 50]) * (1024 + self.size), "workers": 0}
        return {**sizes, "compression": random.choice(["zstd", "none"])}

    @precondition(lambda self: not (self.kind == "table" and self.has_layers))
    @rule(random=randoms)
    def append(self, random):
        some = ["a"] if self.kind == "table" else random.choice([["a"], ["a", "b"]])
        new = {f"k{next(self.numbers)}": self.fields(some) for _ in range(random.randint(1, 40))}
        if self.kind == "table":
            path = next(self.names).with_suffix(".csv")
            path.write_text("".join(["id,a\n", *(f"{key},{new[key]['a']}\n" for key in new)]))
            options = {"key_field": "id", "columns": "a", "shuffle": False, **self.layout(random)}
            shardkit.pack(path, self.url, append=True, **options)
        elif self.kind == "indexed":
            members = [(f"{key}.{name}", data) for key in new for name, data in new[key].items()]
            shardkit.index(write_tar(next(self.names), members), self.url, append=True)
        else:
            samples = [{"__key__": key, **new[key]} for key in new]
            shardkit.pack(samples, self.url, append=True, shuffle=False, **self.layout(random))
        self.model |= new
        self.job = self.job and {**self.job, "is_void": True}

    def some_keys(self, random):
        size = random.choice([1, len(self.model), random.randint(1, len(self.model))])
        return random.sample(list(self.model), size)

    @rule(random=randoms)
    def join(self, random):
        samples, names = [], random.sample(FIELDS, random.randint(1, 2))
        for key in self.some_keys(random):
            fields = self.fields(names if self.kind == "table" else names[: random.randint(1, 2)])
            tags = random.choice([{}, {"t": random.randrange(9)}])
            samples.append({"__key__": key, **fields, "__tags__": tags})
            self.model[key] |= fields
            self.tags[key] = tags.get("t", self.tags.get(key))
        shardkit.pack(samples, self.url, join=True, **self.layout(random))
        self.has_layers = True

    @precondition(lambda self: len(self.model) > 1)
    @rule(random=randoms, purge=st.booleans())
    def remove(self, random, purge):
        purge &= self.kind != "indexed"
        keys = self.some_keys(random)[: min(len(self.model) - 1, random.choice([2, 100]))]
        assert shardkit.remove(self.url, keys, purge).samples == len(keys)
        for key in keys:
            del self.model[key]
        if purge and self.job:
            self.job["is_void"] = True

    @rule(random=randoms)
    def copy(self, random):
        """To a new place, or onto the copy that was left behind, which is an ancestor."""
        target = random.choice([next(self.names), self.behind])
        shardkit.copy(self.url, target)
        self.behind, self.url = self.url, target

    def loaders(self, random):
        dataset, ranks, size = (
            shardkit.Dataset(self.url),
            random.randint(1, 3),
            random.randint(1, 5),
        )
        options = {"world_size": ranks, "shuffle_bytes": 8 * (1024 + self.size), "pad": False}
        streams = (shardkit.Stream(dataset, rank=rank, **options) for rank in range(ranks))
        return [shardkit.Loader(each, size, collate_fn=list, arrays="numpy") for each in streams]

    @precondition(lambda self: not self.job)
    @rule(random=randoms)
    def stop_inside_an_epoch(self, random):
        loaders = self.loaders(random)
        if (steps := len(loaders[-1]) - 1) > 0:
            steps = random.randint(1, steps)
            read = self.checked(flat(flat(islice(loader, steps) for loader in loaders)))
            state = json.loads(json.dumps(loaders[0].state_dict()))
            self.job = {"state": state, "unread": self.model.keys() - read, "is_void": False}

    @precondition(lambda self: self.job)
    @rule(random=randoms)
    def resume(self, random):
        job, self.job, loaders = self.job, None, self.loaders(random)
        if job["is_void"]:
            with pytest.raises(shardkit.CheckpointError, match="inside an epoch"):
                loaders[0].load_state_dict(job["state"])
            return
        for loader in loaders:
            loader.load_state_dict(job["state"])
        assert sorted(self.checked(flat(flat(loaders)))) == sorted(
            job["unread"] & self.model.keys()
        )

    def checked(self, samples, fields=FIELDS):
        """Return the keys of samples that are as the model says."""
        keys = []
        for sample in samples:
            keys.append(key := sample.pop("__key__"))
            found = {name: value for name, value in sample.items() if value is not None}
            assert found == {
                name: self.model[key][name] for name in self.model[key] if name in fields
            }
        return keys

    @invariant()
    def every_read_agrees(self):
        dataset, keys = shardkit.Dataset(self.url), list(self.model)
        assert dataset.sample_keys() == self.checked(dataset) == keys
        assert sorted(self.checked(shardkit.Stream(dataset, shuffle_bytes="30kB"))) == sorted(keys)
        manifest = dataset.manifest
        if "t" in manifest["tags"]:
            assert dataset.tag("t").tolist() == list(map(self.tags.get, keys))
        name = max(
            [*manifest["fields"], *(f["name"] for f in manifest["schema"].get("fields", ()))]
        )
        narrow = shardkit.Dataset(self.url, fields=[name])
        assert self.checked(shardkit.Stream(narrow, shuffle=False), [name]) == keys
        assert self.checked(narrow[::7], [name]) == keys[::7]
        if self.kind != "table" and not manifest.get("removals"):
            counts = {name: sum(name in each for each in self.model.values()) for name in FIELDS}
            assert manifest["fields"] == {name: n for name, n in counts.items() if n}
        assert shardkit.verify(self.url).ok


TestChanges = Changes.TestCase
TestChanges.settings = settings(max_examples=15, stateful_step_count=12)
