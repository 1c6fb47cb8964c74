"""Makes the manual's tables of parameters from their fields: `python -m tests.manual_tables`."""

import re

from gcm_ray.tasks import find_task
from tests.helpers import REPOSITORY

PAGES = {"docs/methods.md": ("zsl", "CUB"), "docs/open-set.md": ("osr", "CIFAR10")}
PAGES["docs/open-set-features.md"] = ("osr", "", "features")


def _values(methods, name, recipe, dataset):
    """The first method's, then any other's that differs."""
    values = {method.name: method.recipe(recipe, dataset)[name] for method in methods}
    texts = {m: f"{v:g}" if type(v) is float else str(v).lower() for m, v in values.items()}
    first = texts[methods[0].name]
    return "; ".join([first, *(f"`{m}` {text}" for m, text in texts.items() if text != first)])


def table(task, dataset, form=None):
    """Only a task's usual form has a `paper` recipe."""
    users, task = {}, find_task(task)
    recipes = {"fast": "`fast`"} | ({} if form else {"paper": f"`paper`, {dataset}"})
    for method in task.methods_by_form[form or task.form].values():
        for name, field in method.params_type.model_fields.items():
            users.setdefault((name, field.description), []).append(method)
    lines = [f"| parameter | {' | '.join(recipes.values())} | meaning |"]
    lines.append("|---" * (2 + len(recipes)) + "|")
    for group in sorted(dict.fromkeys(map(tuple, users.values())), key=len, reverse=True):
        names = ", ".join(f"`{method.name}`" for method in group)
        lines.append(f"| **{names}** | |" + " |" * len(recipes))
        for name, meaning in (key for key, methods in users.items() if tuple(methods) == group):
            values = " | ".join(_values(group, name, recipe, dataset) for recipe in recipes)
            later = [m.name for m in group if name in m.params_type.after_training]
            if later:
                some = f" in `{'`, `'.join(later)}`" * (len(later) < len(group))
                meaning += f" [After training](protocol.md#train-once-score-many){some}."
            lines.append(f"| `{name}` | {values} | {meaning} |")
    return "\n".join(lines) + "\n"


def current(page):
    """The page as it should be."""
    text, made = (REPOSITORY / page).read_text(), table(*PAGES[page])
    text, count = re.subn(r"\| parameter \| `fast` .*\n(\|.*\n)*", lambda _: made, text)
    assert count == 1
    return text


if __name__ == "__main__":
    for page in PAGES:
        (REPOSITORY / page).write_text(current(page))
