"""The manual and the JSON Schema say what the code does."""

import pkgutil
import re

import pytest

from gcm_ray.spec.json_schema import json_schema
from gcm_ray.tasks import all_tasks
from tests import manual_tables
from tests.helpers import REPOSITORY


def test_every_parameter_has_one_line_of_help_which_the_schema_shows():
    shown = json_schema()["$defs"]["Params"]["properties"]
    for method in (method for task in all_tasks() for method in task.every_method):
        for name, field in method.params_type.model_fields.items():
            assert re.fullmatch(r".{10,}\.", field.description or ""), (method.name, name)
            assert shown[name]["description"]


@pytest.mark.parametrize("page", manual_tables.PAGES)
def test_the_tables_of_parameters_are_current(page):
    expected = manual_tables.current(page)
    assert (REPOSITORY / page).read_text() == expected, "python -m tests.manual_tables"


def test_every_file_and_import_path_in_the_manual_exists():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    text = "".join(page.read_text() for page in pages)
    for path in re.findall(r"`((?:gcm_ray|tests|benchmarks|sweeps|cluster)/[\w./-]+)`", text):
        assert (REPOSITORY / path).exists(), path
    for name in re.findall(r"\bgcm_ray(?:\.\w+)+", text):
        assert pkgutil.resolve_name(name)


@pytest.mark.parametrize(
    "name",
    [
        *("methods.base.Method", "methods.base.Learner", "methods.base.Phase"),
        *("methods.zsl.base.FeatureMethod", "methods.zsl.base.NetworkParams"),
        *("methods.osr.base.ImageMethod", "methods.osr.base.ImageParams"),
        *("methods.zsl.gcm_cf.GcmCf", "methods.osr.cgdl.Cgdl", "methods.training_set.Shape"),
        "inference.classifier.Classifier",
    ],
)
def test_what_the_first_release_told_users_to_import_is_still_there(name):
    assert pkgutil.resolve_name(f"gcm_ray.{name}").__name__ == name.rpartition(".")[2]
