"""`status` and `summarize` on a run of many trials, which are copies of a real one.

python -m benchmarks.records [TRIALS ...]
"""

import json
import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.commands import timed
from gcm_ray.store.records import StartRecord
from gcm_ray.sweeping.in_process import InProcessSweep

STUDIES = 10


def write_run(folder, trials):
    methods = [{"name": f"variant {number}", "method": "gcm-cf"} for number in range(STUDIES)]
    spec = {"methods": methods, "params": {"hidden_size": 8}, "trials": 1, "seeds": 1}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    sweep, source = InProcessSweep(folder / "spec.yaml", out=folder / "run"), random.Random(0)
    sweep.work()
    snapshot = sweep.run.read(evaluations=True)
    for runner in sweep.scheduler.studies.values():
        real, dimensions = runner.history.winner, runner.study.space.dimensions
        rows = snapshot.evaluations[snapshot.rows[real.kind, real.name]].as_py()
        for number in range(1, trials // STUDIES):
            params = real.params | {name: d.draw(1, source)[0] for name, d in dimensions.items()}
            sweep.run.add(StartRecord(study=real.study, attempt=1, trial=number, params=params))
            scores = [score * source.random() for score in real.fold_scores]
            copy = replace(
                real, trial=number, params=params, score=fmean(scores), fold_scores=scores
            )
            sweep.run.add(copy, [row | {"value": 100 * source.random()} for row in rows])
    sweep.run.compact()  # As a sweep does.


def main(counts):
    print(f"--help: {min(timed('--help') for _ in range(3)):.2f} s")
    for trials in counts:
        with tempfile.TemporaryDirectory() as scratch:
            write_run(Path(scratch), trials)
            times = (f"{c} {timed(c, Path(scratch, 'run')):.1f} s" for c in ("status", "summarize"))
            print(f"{trials:,} trials: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [1000, 10_000])
