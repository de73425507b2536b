"""What `version-2` holds. `write` made it once, and must never be run on that folder again."""

import json
import tarfile
from itertools import islice

import shardkit
from tests.support.foreign_tars import write_tar
from tests.support.numbered import payload

KEYS = [f"v1.0/{'long ' * 25 * (n == 3)}größe {n}" for n in range(12)]
PURGED, REMOVED = [1, 8], [4, 11]


def packed(number):
    return {"__key__": KEYS[number], "bin": payload(number, 20_000 if number == 9 else 30)}


def first_join(number):
    return {"txt": b"first %d" % number}


def second_join(number):
    return {"txt": b"second", "bin": b"other"} if number % 3 == 2 else {}


def samples(gone):
    return [packed(n) | first_join(n) | second_join(n) for n in range(12) if n not in gone]


def rows():
    every = ({"__key__": str(n), "x": n, "y": n / 2 if n % 3 == 2 else None} for n in range(12))
    left = (row for n, row in enumerate(every) if n not in PURGED + REMOVED)
    return [row | {"x": 1000} if row["y"] else row for row in left]


def loader(folder, name, **options):
    stream = shardkit.Stream(folder / name, seed=3, shuffle_bytes="4kB")
    return shardkit.Loader(stream, 2, arrays="numpy", **options)


def write(folder):
    options = {"shuffle": False, "block_size": "3kB", "workers": 0}
    for number, part in enumerate([range(7), range(7, 12)]):
        members = [(f"{KEYS[n]}.BIN", packed(n)["bin"]) for n in part]
        dialect = [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT][number]
        write_tar(folder / "indexed" / "tars" / f"{number}.tar", members, dialect)
        shardkit.pack(list(map(packed, part)), folder / "joined", append=True, **options)
    shardkit.index(folder / "indexed" / "tars", folder / "indexed")
    for name in ("indexed", "joined"):
        for fields in (first_join, second_join):
            new = [{"__key__": KEYS[n], **fields(n), "__tags__": {"n": n % 2}} for n in range(12)]
            shardkit.pack(
                [each for each in new if len(each) > 2], folder / name, join=True, **options
            )
        shardkit.remove(folder / name, [KEYS[n] for n in PURGED], purge=name == "joined")
    (table := folder / "t.csv").write_text("x\n" + "\n".join(map(str, range(12))))
    shardkit.pack(table, folder / "rows", **options)
    table.write_text("row,x,y\n" + "\n".join(f"{n},1000,{n / 2}" for n in range(2, 12, 3)))
    shardkit.pack(table, folder / "rows", join=True, key_field="row")
    table.unlink()
    shardkit.remove(folder / "rows", PURGED, purge=True)
    saved = []
    for name, given in [("indexed", {}), ("joined", {"bucket_by": "n"}), ("rows", {})]:
        before = loader(folder, name, **given)
        list(islice(before, 2))
        shardkit.remove(folder / name, REMOVED if name == "rows" else [KEYS[n] for n in REMOVED])
        after = loader(folder, name, **given)
        after.load_state_dict(state := before.state_dict())
        batches = [batch["__key__"] for batch in after]
        saved.append({"dataset": name, "loader": given, "checkpoint": state, "batches": batches})
    (folder / "checkpoints.jsonl").write_text("".join(json.dumps(each) + "\n" for each in saved))
