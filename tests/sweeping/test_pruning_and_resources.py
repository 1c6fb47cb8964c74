import pytest

from gcm_ray.errors import SpecError
from gcm_ray.methods.base import Schedule
from gcm_ray.methods.zsl import Gaussian, GcmCf
from gcm_ray.spec.schema import Resources
from gcm_ray.spec.space import Range, Space
from gcm_ray.sweeping.on_ray.resources import Nodes, allocate
from gcm_ray.sweeping.search.pruning import pruning_epochs, survives
from gcm_ray.sweeping.search.sampler import Sampler
from gcm_ray.sweeping.time_left import times_left


@pytest.mark.parametrize(
    ("epochs", "warmup", "rungs"),
    [(40, 0, (10, 20)), (300, 80, (81, 156)), (2, 0, (1,)), (1, 0, ()), (5, 80, ()), (0, 0, ())],
)
def test_rungs_are_fractions_of_the_schedule_after_the_warm_up(epochs, warmup, rungs):
    assert pruning_epochs(Schedule(epochs, warmup)) == rungs


def test_an_anchored_model_is_not_pruned_in_its_first_half():
    assert pruning_epochs(GcmCf.params_type(**GcmCf.recipe("fast", "")).schedule) == (4, 5)


def test_the_worse_half_at_a_rung_is_pruned():
    others = [[1, 9], [2], [3]]
    assert [survives([score], others, 1, 1 / 2) for score in (1.9, 2, 2.1)] == [False, True, True]
    assert survives([1.9], others, -1, 1 / 2)
    assert survives(
        [5, 0], others, 1, 1 / 2
    )  # One rival at the second rung is too few to judge by.


@pytest.mark.parametrize("sign", [1, -1])
def test_the_search_closes_in_on_the_optimum(sign):
    space = Space(
        Gaussian.params_type, Gaussian.recipe("fast", ""), {"pooling": Range(0.0, 1.0, False)}
    )
    search, errors = Sampler(space, "seed", sign), []
    for number in range(40):
        point = search.propose(number, ())
        errors.append(abs(point["pooling"] - 0.8))
        search.tell(number, "complete", [-sign * errors[-1]])
    assert sorted(errors[20:])[10] < 0.2  # A random search's median is 0.3.


LAPTOP, ONE_GPU = [Nodes(8, 0)], [Nodes(16, 1)]
AUTOSCALING = [Nodes(2, 0), Nodes(4, 1, count=6)]


@pytest.mark.parametrize(
    ("resources", "recipe", "cluster", "demand", "expected"),
    [
        ({}, "fast", LAPTOP, 100, (1, 0, 8)),
        ({}, "fast", LAPTOP, 2, (4, 0, 2)),
        ({"max_concurrent": 1}, "fast", LAPTOP, 100, (8, 0, 1)),
        ({"workers": 3}, "fast", LAPTOP, 100, (1, 0, 2)),
        ({}, "fast", ONE_GPU, 100, (1, 0.25, 4)),
        ({}, "paper", ONE_GPU, 100, (1, 1, 1)),
        ({"gpus": 0}, "fast", ONE_GPU, 100, (1, 0, 16)),
        ({"gpus": 0.1}, "fast", ONE_GPU, 100, (1, 0.1, 10)),
        ({"workers": 2}, "fast", AUTOSCALING, 100, (1, 1, 3)),
    ],
)
def test_cpus_gpus_and_slots(resources, recipe, cluster, demand, expected):
    allocation = allocate(Resources(**resources), recipe, cluster, demand)
    assert (allocation.cpus, allocation.gpus, allocation.slots) == expected


@pytest.mark.parametrize(
    ("resources", "cluster", "message"),
    [
        ({"workers": 9}, LAPTOP, "resources.workers: .* 8 at most"),
        ({"workers": 7}, AUTOSCALING, "resources.workers: .* 6 at most"),
        ({"gpus": 1}, LAPTOP, "resources.gpus: the cluster has no GPU"),
        ({"cpus": 9}, LAPTOP, "resources.cpus: .* at most 8"),
    ],
)
def test_more_than_the_cluster_can_ever_have_is_refused(resources, cluster, message):
    with pytest.raises(SpecError, match=message):
        allocate(Resources(**resources), "fast", cluster, 10)


def test_the_longest_study_ends_when_all_work_is_done():
    assert times_left([10, 30, 0], slots=2, untimed=0) == [10, 20, 0]
    assert times_left([10, None], slots=2, untimed=1) == [10, None]
    assert times_left([10, None], slots=2, untimed=0) == [5, None]  # They share one training.
