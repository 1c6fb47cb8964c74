import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat

import gcm_ray
from gcm_ray import UserError
from gcm_ray.data.formats.detection import source_at
from gcm_ray.data.user.prompts import prompts_for, tidy
from tests.helpers import write_image_folders


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("killer+whale", "killer whale"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("007_Parakeet", "Parakeet"),
        ("BlueJay", "Blue Jay"),
        ("Red-tailed hawk", "Red-tailed hawk"),
        ("747 jet", "747 jet"),
        ("3.5 inch disk", "3.5 inch disk"),
        ("iPhone", "iPhone"),
        ("C++", "C++"),
        ("Möwe", "Möwe"),
    ],
)
def test_a_name_is_tidied(name, words):
    assert tidy(name) == words


@given(st.text("ab{}%\\$", max_size=6))
def test_a_name_stays_text_in_its_prompt(name):
    assert prompts_for([f"x{name}"], "{0} of {}.", None) == [f"{{0}} of x{name}."]


@pytest.mark.parametrize("name", ["3", "n01440764", "--"])
def test_a_name_without_a_word_is_refused(name):
    with pytest.raises(UserError, match="has no word in its name"):
        prompts_for([name], "{}", None)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('class,description\nClass_1,"red, mostly"\nMöwe,\n', "utf-8"),
        ("Description;Class\r\nred, mostly;class 1\r\n;Möwe\r\n", "cp1252"),
        ("id\tname\tprompt\n1\tClass_1\tred, mostly\n2\tMöwe\t\n", "utf-16"),
    ],
)
def test_a_list_gives_descriptions_and_classes_without_images(
    image_text_folder, tmp_path, text, encoding
):
    (tmp_path / "classes.csv").write_bytes(text.encode(encoding))
    options = {"classes": tmp_path / "classes.csv", "backbone": str(image_text_folder)}
    images = write_image_folders(tmp_path / "images")
    gcm_ray.build_data(images, tmp_path / "out", from_names=True, prompt="one {}", **options)
    prompts = loadmat(tmp_path / "out/att_splits.mat", squeeze_me=True)["prompts"]
    assert [*prompts[[0, 1, 6]]] == ["one Class 0", "red, mostly", "one Möwe"]
    data = source_at(tmp_path / "out").load().development
    assert (data.class_names[6], data.unseen_classes[-1]) == ("Möwe", 6)


def test_attributes_and_names_have_equal_weight(image_text_folder, tmp_path):
    table = "class,a,b\n" + "".join(f"Class_{n},{n + 0.5},1.5\n" for n in range(6))
    (tmp_path / "table.csv").write_text(table)
    options = {"attributes": tmp_path / "table.csv", "backbone": str(image_text_folder)}
    images = write_image_folders(tmp_path / "images")
    facts = gcm_ray.build_data(images, tmp_path / "out", from_names=True, **options).facts
    attributes = source_at(tmp_path / "out").load().development.attributes
    assert "attributes: 2" in facts
    for part in np.split(attributes, [2], axis=1):
        np.testing.assert_allclose(np.square(part).sum(1), 0.5, rtol=1e-5)
