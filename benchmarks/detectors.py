"""Our open-set methods beside pytorch-ood's detectors, on the same folds of the same features.

pip install pytorch-ood
python -m benchmarks.detectors DATA RUN

DATA is an open-set folder of features that `gcm-ray data build` wrote. Ours are swept by its spec,
into RUN. Each detector tries all its listed values on twelve forms of the features, our whitening
among them. Each side's best by validation AUROC then meets the test images.
"""

import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from pytorch_ood import detector as ood
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score

from gcm_ray.data.folds import take
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.models.features import Projection, Scaler
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.sweeping.in_process import InProcessSweep

SCALINGS, SHRINKAGES = ("unit", "root"), (0.5, 1000.0)  # The second leaves plain PCA.
COMPONENTS, DECAYS = (128, 256, 1024), (1e-3, 3e-2)
SAME = torch.nn.Identity()


def probe(x, labels, decay):
    head = torch.nn.Linear(x.shape[1], int(labels.max()) + 1)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        total = F.cross_entropy(head(x), labels) + decay * head.weight.square().sum()
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    return head.requires_grad_(False)


def detectors(x, labels):
    """Yields each detector's settings, the detector, and the head whose logits it reads, if any."""
    yield "", ood.Mahalanobis(SAME), None
    yield "", ood.RMD(SAME), None
    yield from ((f"k {k}", ood.KNN(SAME, k), None) for k in (1, 5, 25))
    for decay in DECAYS:
        head, name = probe(x, labels, decay), f"decay {decay}"
        w, b = head.weight, head.bias
        for kind in (ood.MaxLogit, ood.Entropy, ood.KLMatching, ood.GEN):
            yield name, kind(head), head
        for kind, t in product((ood.MaxSoftmax, ood.EnergyBased), (0.5, 1, 4)):
            yield f"{name}, t {t}", kind(head, t), head
        for kind in (ood.SHE, ood.fDBD, ood.NCI, ood.NNGuide):
            yield name, kind(SAME, head), None
        yield name, ood.ViM(SAME, x.shape[1] // 2, w, b), None
        yield from ((f"{name}, p {p}", ood.DICE(SAME, w, b, p), None) for p in (0.1, 0.7))


def margins(train, features, forms, only=None):
    """Yields each setting with its margins, which are higher for seen."""
    for scaling, shrinkage, size in forms:
        scaler = Scaler(train.shape.features, scaling)
        whitener = Projection(train.shape.features, min(max(COMPONENTS), train.shape.features))
        scaler.fit(train.features)
        train.whiten(whitener, scaling, shrinkage)
        x, new = (whitener(scaler(f))[:, -size:] for f in (train.features, torch.tensor(features)))
        x, new = (each / x.std() for each in (x, new))
        for settings, detector, head in detectors(x, train.labels):
            key = type(detector).__name__, settings, (scaling, shrinkage, size)
            if only in (None, key) and head is None:
                detector.fit_features(x, train.labels)
                yield key, -detector.predict_features(new).numpy()
            elif only in (None, key):
                detector.fit_logits(head(x), train.labels)
                yield key, -detector.predict_logits(head(new)).numpy()


def lead(is_seen, ours, theirs):
    def difference(seen, unknown):
        rows = np.r_[seen, unknown].astype(int)
        return 100 * np.subtract(*(roc_auc_score(is_seen[rows], m[rows]) for m in (ours, theirs)))

    sides = np.flatnonzero(is_seen), np.flatnonzero(~is_seen)
    low, high = bootstrap(
        sides, difference, n_resamples=999, method="basic", rng=0
    ).confidence_interval
    return f"{difference(*sides):.1f} (95% interval {low:.1f} to {high:.1f})"


def main(data, run):
    torch.set_num_threads(1)
    sweep = InProcessSweep(data / f"{data.name}.yaml", "seeds=1", out=run)
    sweep.work()
    best = max((h for h in sweep.histories if not h.parts), key=lambda h: h.winner.score)
    (refit,), (dataset,), study = best.tested_refits, sweep.datasets.values(), sweep.plan.studies[0]
    ours = read_outcomes(best.folder, refit)["margin"].to_numpy()
    tested = f"validation {best.winner.score:.1f}, test {refit.metrics['AUROC']:.1f}"
    print(f"Our best, {best.study.method}: {tested}", flush=True)

    task, own, scores = sweep.plan.task, dataset.development, defaultdict(list)
    torch.set_grad_enabled(False)
    for fold in task.validation_folds(own, 0, study.seen, sweep.plan.folds(study, own)):
        train, scored = TrainingSet(own, fold, torch.device("cpu")), take(own.samples, fold.scored)
        for key, found in margins(
            train, scored.features, product(SCALINGS, SHRINKAGES, COMPONENTS)
        ):
            scores[key].append(
                100 * roc_auc_score(np.isin(scored.labels, fold.seen), np.nan_to_num(found))
            )
    ranked = sorted(scores, key=lambda key: -fmean(scores[key]))
    for name in dict.fromkeys(key[0] for key in ranked):
        key = next(key for key in ranked if key[0] == name)
        print(f"{key}: validation {fmean(scores[key]):.1f}")
    train = TrainingSet(own, task.refit_fold(own, study.seen), torch.device("cpu"))
    is_seen = np.isin(dataset.test.labels, study.seen)
    plain = next(key for key in ranked if key[2][1] == SHRINKAGES[1])
    for title, key in {"Their best": ranked[0], "Without our whitening": plain}.items():
        ((_, theirs),) = margins(train, dataset.test.features, [key[2]], key)
        print(f"{title}, {key}: test {100 * roc_auc_score(is_seen, theirs):.1f}")
        print(f"Our lead: {lead(is_seen, ours, theirs)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
