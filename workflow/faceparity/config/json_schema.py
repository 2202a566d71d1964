"""The JSON schema of a user's config.yaml. `make schema` writes it to workflow/schemas/."""

import json
import re
from typing import Any

from faceparity.config.schema import Config

ENTRIES = ("Dataset", "Model", "Training", "Study", "DebFaceStudy")


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    schema.pop("title", None)
    if "type" in schema:
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        schema["type"] = list(dict.fromkeys([*types, "null"]))
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        schema.get("enum", []).append(None)
        return schema
    options = schema.pop("anyOf", None) or schema.pop("oneOf", None)
    options = options or [{"$ref": schema.pop("$ref")}]
    null = {"type": "null"}
    return schema | {"anyOf": options if null in options else [*options, null]}


def user_schema() -> dict[str, Any]:
    """A user's file is laid over the defaults: an entry may be partial, and anything null."""
    schema = Config.model_json_schema(union_format="primitive_type_array")
    for entry in [schema, *(schema["$defs"][name] for name in ENTRIES)]:
        entry.pop("required", None)
        entry["properties"] = {key: _or_null(value) for key, value in entry["properties"].items()}
    for section in ("datasets", "models", "trainings", "studies"):
        names = schema["properties"][section]["patternProperties"]
        names |= {pattern: _or_null(entry) for pattern, entry in names.items()}
    return schema


if __name__ == "__main__":
    # A list of plain values reads best on one line.
    text = json.dumps(user_schema(), indent=2)
    print(re.sub(r"\[\n[^][{}]*\]", lambda found: json.dumps(json.loads(found[0])), text))
