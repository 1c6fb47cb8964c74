"""Prints `sweeps/spec.schema.json`, which gives editors completion."""

import json
from typing import Any

from gcm_ray.spec.schema import Spec
from gcm_ray.tasks import all_tasks, built_in_data, task_names


def _one_of_or_any(names: list[str]) -> dict[str, Any]:
    return {"anyOf": [{"enum": list(dict.fromkeys(names))}, {"type": "string"}]}


def json_schema() -> dict[str, Any]:
    schema = Spec.model_json_schema()
    parts = schema["$defs"]
    methods = [method for task in reversed(all_tasks()) for method in task.every_method]
    fields: dict[str, Any] = {}
    for method in methods:
        fields = method.params_type.model_json_schema()["properties"] | fields
    # Other names stay allowed, since a user's method has its own.
    parts["Params"] = {"type": "object", "properties": dict(sorted(fields.items()))}
    parts["Dimension"] = schema["properties"]["search"]["additionalProperties"]
    parts["Search"] = {
        "type": "object",
        "properties": {name: {"$ref": "#/$defs/Dimension"} for name in sorted(fields)},
    }
    for section in (schema, *parts.values()):
        if "params" in section.get("properties", ()):
            section["properties"] |= {
                k: {"$ref": f"#/$defs/{k.title()}"} for k in ("params", "search")
            }
    for section in (schema, *(p for p in parts.values() if "title" in p)):
        section["additionalProperties"] = False
    for key, entry, names in (
        ("datasets", "DatasetEntry", list(built_in_data())),
        ("methods", "MethodEntry", [method.name for method in methods]),
    ):
        items = {"anyOf": [_one_of_or_any(names), {"$ref": f"#/$defs/{entry}"}]}
        schema["properties"][key] = {
            "anyOf": [{"type": "array", "items": items}, _one_of_or_any(names)]
        }
    metrics = [metric for task in all_tasks() for metric in task.metrics]
    schema["properties"]["task"]["enum"] = task_names()
    schema["properties"]["objective"] = {"enum": list(dict.fromkeys(["auto", *metrics]))}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
