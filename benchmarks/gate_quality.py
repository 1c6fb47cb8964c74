"""Each gate before one narrow, unanchored model, on a whole validation fold.

python -m benchmarks.gate_quality FOLDER BETA

The model is small enough for a classifier for every image. At a low β its z carries more.
"""

import sys
from pathlib import Path

import torch

from gcm_ray.data.folds import take
from gcm_ray.data.formats.detection import source_at
from gcm_ray.devices import default_device
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.inference.judging import judge
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.tasks import find_task
from gcm_ray.training.diagnostics import diagnose
from gcm_ray.training.scoring import outcomes_of
from gcm_ray.training.trainer import Trainer

NARROW = {"anchored": False, "transfer_weight": 0.0, "components": 64, "attribute_scale": 4.0}
NARROW |= {"epochs": 30, "decoder_lr": 1e-3, "stage_two": "softmax", "classifier_epochs": 3}
NARROW |= {"classifier_lr": 3e-3}
GATES = [{"gate": "direct"}, *({"gate": "literal", "z_groups": n} for n in (1, 16, 128, 0))]


def main(folder, beta):
    torch.set_num_threads(1)
    task, data = find_task("zsl"), source_at(Path(folder)).load().development
    fold = task.nth_fold(data, 0, (), 0, 5)
    train, scored = TrainingSet(data, fold, default_device()), take(data.samples, fold.scored)
    trainer = Trainer(GcmCf, GcmCf.recipe("fast", "") | NARROW | {"beta": float(beta)}, train, 0)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    print(f"{len(fold.scored)} images; z's KL is {diagnose(trainer.method, data, fold)['kl']:.2f}")
    for gate, method in zip(GATES, trainer.fit_each(GATES), strict=True):
        outcomes = outcomes_of(judge(method, scored.features), fold, scored.labels)
        areas = task.curve(Outcomes.from_table(outcomes)).areas
        groups = method.literal and method.literal.groups
        used = f" ({int(groups.count)} groups)" if groups else ""
        print(f"{gate}{used}: AUSUC {areas['AUSUC']:.2f}, AUROC {areas['AUROC']:.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
