"""Turns class names into the texts that an image-text model reads."""

import re
from collections.abc import Sequence

from gcm_ray.data.names import join, some
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.errors import UserError

TEMPLATE = "a photo of a {}."
# As in 001.Albatross, 007_Ani and ImageNet's n02085620-Chihuahua. "747 jet" keeps its number.
_NUMBERING = re.compile(r"^(\d+\.\s*(?=[^\d\s])|0\d+[\s_-]+|n\d{8}([\s_-]+|$))")


def checked_template(template: str | None) -> str:
    if template is not None and "{}" not in template:
        raise UserError(f"--prompt: mark the name's place with {{}}, as in {TEMPLATE!r}.")
    return template or TEMPLATE


def tidy(name: str) -> str:
    """Returns "Black footed Albatross" for 001.Black_footed_Albatross."""
    words = re.sub(r"_|(?<=\w)\+(?=\w)", " ", _NUMBERING.sub("", name))
    if re.fullmatch(r"([A-Z][a-z]{2,}){2,}", words):
        words = re.sub(r"\B(?=[A-Z])", " ", words)
    return " ".join(words.split())


def prompts_for(names: Sequence[str], template: str, listed: ClassList | None) -> list[str]:
    """A class with a description in the list has that in place of the template."""
    descriptions = listed.descriptions if listed else {}
    if listed and listed.unused_columns and not descriptions:
        fix = "Name it `description` if it describes the classes, or remove it"
        raise UserError(f"{listed.path}: the column {listed.unused_columns[0]} is not read. {fix}.")
    pairs = join(names, listed.names if listed else ())
    prompts = []
    for name in names:
        description = descriptions.get(pairs.get(name, name))
        if not description and not any(map(str.isalpha, tidy(name))):
            raise UserError(
                f"The class {name!r} has no word in its name. Give --classes a list of the names, "
                "or a table with the columns `class` and `description`."
            )
        prompts.append(description or template.replace("{}", tidy(name)))
    return prompts


def describe_prompts(prompts: Sequence[str]) -> str:
    return f"prompts: {some([*map(repr, prompts)], 3)}"
