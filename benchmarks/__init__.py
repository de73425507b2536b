"""shardkit beside its peers. Run `make bench`, or `python -m benchmarks --help`.

    subjects/     one module a subject, each with a `run(bench)`; a new module is found by itself
    contenders/   how each library writes and reads the same samples
    frame/        processes, the peers' environments, results and tables

A small subject:

    def run(bench):
        path = bench.cached("rows.csv", write_rows)
        bench.compare(
            "Reading rows",
            "rows/s",
            {"shardkit": Call(ours, path), "pandas": Call(theirs, path).inside("tables")},
            AtLeast(3, "pandas"),
        )

Where the work repeats, return `time_epochs(...)` and call `bench.compare_epochs`. Targets are
printed, and never published. A subject that sets `PUBLISHED = False` stays out of the docs.
"""
