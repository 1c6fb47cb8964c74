"""Data that would give a confident, wrong table is named before training, or does no harm."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat

import gcm_ray
from gcm_ray.data.builtin import download
from gcm_ray.data.formats.attribute_units import Units
from gcm_ray.errors import UserError
from gcm_ray.report.tables.layout import all_tables
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.tasks import find_task
from tests.helpers import REAL_DATA, needs_real_data, write_spec, write_xlsa17, xlsa17_variables


def rows(splits, name):
    return splits[f"{name}_loc"].ravel().astype(int) - 1


def spec_for(folder, images, splits, **keys):
    write_xlsa17(folder / "toy", images, splits)
    return write_spec(folder, **{"methods": ["gaussian"], "trials": 1} | keys)


def leaking(count):
    images, splits = xlsa17_variables()
    x = images["features"]
    x[:, rows(splits, "test_seen")[:count]] = x[:, rows(splits, "trainval")[:count]]
    return images, splits


@pytest.mark.parametrize("verb", [gcm_ray.sweep, gcm_ray.train])
def test_a_leak_stops_a_sweep_before_it_writes_anything(tmp_path, verb):
    with pytest.raises(UserError, match="'toy': has a leak: 3 test images equal a training image"):
        verb(spec_for(tmp_path, *leaking(3)))
    assert not (tmp_path / "runs").exists()


def test_an_allowed_leak_is_named_under_every_table(tmp_path):
    InProcessSweep(spec_for(tmp_path, *leaking(3)), "datasets.0.allow=[copies]").work()
    (table,) = all_tables(gcm_ray.summarize().rows)
    assert "a leak: 3 test images" in table.note


def test_a_benchmarks_few_copies_are_counted_and_its_many_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(download.BENCHMARK_SIZES, "CUB", (180, 60, 80))
    InProcessSweep(spec_for(tmp_path, *leaking(1))).work()
    assert "In this benchmark, 1 test images equal" in gcm_ray.summarize().rows[0].remarks[0]
    with pytest.raises(UserError, match="a leak: 30 test images"):
        InProcessSweep(spec_for(tmp_path, *leaking(30)))


@settings(max_examples=12)
@given(st.integers(0, 179), st.sampled_from([-9999, 9999, -999, 1e30]))
def test_a_wild_training_row_is_named(tmp_path_factory, place, value):
    images, splits = xlsa17_variables()
    images["features"][:, row := rows(splits, "trainval")[place]] = value
    with pytest.raises(UserError, match=rf"far outside the others, 1: image {row + 1}\. Mend"):
        InProcessSweep(spec_for(tmp_path_factory.mktemp("wild"), images, splits))


def test_a_wild_test_row_is_named_and_changes_no_choice(tmp_path):
    images, splits = xlsa17_variables()
    clean = InProcessSweep(spec_for(tmp_path / "clean", images, splits), out=tmp_path / "a")
    images["features"][:, rows(splits, "test_seen")[0]] = -9999
    wild = InProcessSweep(spec_for(tmp_path / "wild", images, splits), out=tmp_path / "b")
    for sweep in (clean, wild):
        sweep.work()
    assert wild.histories[0].winner.metrics == clean.histories[0].winner.metrics
    assert "test features that lie far outside" in wild.histories[0].study.remarks[0]


@pytest.mark.parametrize("is_normalised", [False, True])
def test_an_attribute_in_grams_does_no_harm(tmp_path, is_normalised):
    def area(name, splits):
        sweep = InProcessSweep(
            spec_for(tmp_path / name, images, splits), out=tmp_path / name / "run"
        )
        sweep.work()
        return sweep.histories[0].tested_refits[0].metrics["AUSUC"], sweep.histories[
            0
        ].study.remarks

    images, splits = xlsa17_variables(classes=40, unseen=8, attributes=12)
    table = np.r_[splits["att"], np.random.default_rng(1).uniform(10, 5000, (1, 40))]
    table /= np.linalg.norm(table, axis=0) if is_normalised else 1
    (clean, _), (grams, remarks) = area("clean", splits), area("grams", splits | {"att": table})
    assert grams > 0.9 * clean
    assert "far larger than the others: number 13" in remarks[0]


@needs_real_data
def test_the_benchmarks_attributes_keep_their_scale():
    files = sorted(REAL_DATA.rglob("att_splits.mat"))
    assert len(files) > 4
    for file in files:
        variables = loadmat(file)
        for name in {"att", "original_att"} & variables.keys():
            assert Units.of(variables[name].T.astype(float)) is None, file


def test_features_beyond_float32_are_named(tmp_path):
    images, splits = xlsa17_variables()
    with pytest.raises(UserError, match=r"`features` holds values beyond ±3\.4e38"):
        InProcessSweep(spec_for(tmp_path, images | {"features": 1e39 * images["features"]}, splits))


def test_every_method_trains_on_three_images_a_class(tmp_path):
    images, splits = xlsa17_variables(per_class=3)
    np.savez(tmp_path / "x.npz", features=images["features"].T, labels=images["labels"].ravel())
    table = "".join(f"{c},{','.join(map(str, row))}\n" for c, row in enumerate(splits["att"].T, 1))
    (tmp_path / "a.csv").write_text("class,a,b,c,d,e,f\n" + table)
    gcm_ray.build_data(tmp_path / "x.npz", tmp_path / "toy", attributes=tmp_path / "a.csv")
    methods = [name for name in find_task("zsl").methods if name != "prompt"]
    InProcessSweep(write_spec(tmp_path, methods=methods, params={}, trials=1)).work()
    assert gcm_ray.summarize().missing == []
