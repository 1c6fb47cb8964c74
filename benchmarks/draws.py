"""The default commands over many draws of the unseen classes.

python -m benchmarks.draws DATA [--draws 10] [--nested] [--set KEY=VALUE]... [BUILD OPTION]...

DATA is a folder that `gcm-ray data build` wrote. Each draw builds anew from its features with
another `--seed`, and sweeps the spec that this writes, with one refit. It prints each method's test
objective, its lead over the spec's last method, what its ω loses, and the share of known test
images that `--keep-seen 0.95` keeps.

With `--nested`, only DATA's training images are used.
"""

import argparse
import io
import tempfile
from collections import defaultdict
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch
from scipy.io import savemat

import gcm_ray
from gcm_ray.data.formats.detection import source_at
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.store.folder import Folder
from gcm_ray.store.run import Run
from gcm_ray.tasks import find_task


def features_file(data, is_nested, scratch):
    if not is_nested:
        return next(file for name in ("images.npz", "res101.mat") if (file := data / name).exists())
    own = source_at(data).load().development
    images = {"features": own.samples.features.T, "labels": own.samples.labels + 1}
    savemat(scratch / "training.mat", images | {"inputs": own.inputs.to_json()})
    savemat(scratch / "att_splits.mat", {"allclasses_names": np.array(own.class_names, object)})
    return scratch / "training.mat"


def omega_loss(run, method):
    """What the carried-over ω loses in H or F1 against the best one."""
    histories = Run(Folder.at(run)).read().histories.values()
    history = next(h for h in histories if h.study.is_row and h.study.method == method)
    (refit,) = history.tested_refits
    outcomes = Outcomes.from_table(read_outcomes(history.folder, refit))
    curve = find_task(history.study.task).curve(outcomes)
    return curve.metrics[curve.target].max() - refit.metrics[curve.target]


def one_draw(file, seed, options, scratch):
    data = scratch / str(seed) / "draw"
    classes = {"attributes": options.attributes, "from_names": options.from_names}
    gcm_ray.build_data(file, data, seed=seed, **classes)
    with redirect_stderr(io.StringIO()):
        overrides = ["seeds=1", *options.set]
        gcm_ray.sweep(data / "draw.yaml", out=data / "run", overrides=overrides, address="none")
    summary, figures = gcm_ray.summarize(data / "run"), {}
    scores = {row.method: row.statistics[row.task.objective].mean for row in summary.rows}
    last = summary.rows[-1].method
    for method, score in scores.items():
        figures[method] = score
        if method != last:
            figures[f"{method}, less {last}"] = score - scores[last]
        if (checkpoint := Path(summary.folder, "best/draw", method)).is_dir():
            table = gcm_ray.predict(checkpoint, data, keep_seen=0.95).to_pandas()
            figures[f"{method}, ω's loss"] = omega_loss(data / "run", method)
            figures[f"{method}, known images kept"] = 100 * table.seen[~table.unseen].mean()
    return figures


def main(options):
    torch.set_num_threads(1)
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        file = features_file(options.data, options.nested, Path(scratch))
        for seed in range(options.draws):
            for name, value in one_draw(file, seed, options, Path(scratch)).items():
                found[name].append(value)
            shown = (n for n in found if "," not in n or n.endswith("loss"))
            print(seed, *(f"{n} {found[n][-1]:.1f};" for n in shown), flush=True)
    for name, values in found.items():
        print(
            f"{name}: {fmean(values):.2f}, standard error {stdev(values) / len(values) ** 0.5:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--nested", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--attributes")
    parser.add_argument("--from-names", action="store_true")
    main(parser.parse_args())
