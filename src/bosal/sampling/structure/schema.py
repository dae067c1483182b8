"""JSON Schemas and Pydantic models: made ready for llguidance, and applied to the finished text."""

import json
import math
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError

from bosal.errors import BosalError, InvalidRequest
from bosal.sampling.structure.idioms import restated

Schema = dict[str, Any] | type[BaseModel]

MAX_DEPTH = 122  # in levels of JSON: llguidance reads 128, with those around the schema and in its last keywords
# Between two parts of the JSON there is at most a space, or a new line with its indent: no model can get stuck there.
STYLE = {"whitespace_pattern": r" |\n[ \t]{0,32}"}

# llguidance refuses most of these, but passes over those that the schema's own draft does not define.
UNENFORCEABLE = {
    *("not", "if", "then", "else", "$dynamicRef", "$recursiveRef"),
    *("uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"),
    *("dependencies", "dependentRequired", "dependentSchemas", "propertyNames", "unevaluatedProperties"),
    *("divisibleBy", "extends", "disallow"),
}
# These are enforced only in some forms, and llguidance's refusal names the keyword but not its place.
CONDITIONAL = {"oneOf", "format", "pattern", "patternProperties", "minProperties", "maxProperties"}
SUBSCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf"}
NAMED_SUBSCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
NO_CONSTRAINT = [("uniqueItems", False), ("dependencies", {}), ("propertyNames", {"type": "string"})]


def schema_text(schema: Schema) -> str:
    if not isinstance(schema, dict):
        return _model_text(schema)
    try:
        return json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The json_schema is not JSON: {error}.") from None


@lru_cache(maxsize=256)
def _model_text(model: type[BaseModel]) -> str:
    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise InvalidRequest(f"The model {model.__name__} has no JSON Schema: {error.message}") from None
    # Keys that are not fields would be generated only to be thrown away.
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema_text(schema)


class PreparedSchema:
    def __init__(self, text: str) -> None:
        self._places: list[tuple[str, Any, str]] = []
        prepared = self._prepare(json.loads(text), "#", 0)
        self.schema = {**(prepared or {"allOf": [prepared]}), "x-guidance": STYLE}

    def explain(self, refusal: str) -> str:
        """llguidance's reason for refusing the schema, with the keywords and places to blame."""
        if refusal.startswith("Unimplemented keys"):
            if places := [f"{keyword} at {path}" for keyword, _, path in self._places if keyword in UNENFORCEABLE]:
                return f"a grammar cannot enforce {', '.join(places[:5])}"
        elif refusal.startswith("oneOf"):
            refusal = "oneOf is enforced only where its branches plainly exclude each other, unlike anyOf"
        places = [
            f"{keyword} at {path}"
            for keyword, value, path in self._places
            if (str(value) if keyword in ("format", "pattern") else keyword.removeprefix("min")) in refusal
        ]
        return f"{refusal} (see {', '.join(places[:5])})" if places else refusal

    def _prepare(self, schema: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InvalidRequest(f"The json_schema is nested more than {MAX_DEPTH} levels deep. Flatten it with $ref.")
        if isinstance(schema, list):
            return [self._prepare(item, f"{path}/{index}", depth + 1) for index, item in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        if schema.get("not") in ({}, True):
            return False
        prepared = {}
        for keyword, value in schema.items():
            if (keyword, value) in NO_CONSTRAINT:
                continue
            if keyword in UNENFORCEABLE | CONDITIONAL:
                self._places.append((keyword, value, path))
            inner = f"{path}/{keyword}"
            if keyword in UNENFORCEABLE:
                # Refused in every draft, though only where it is reached: an unused definition does no harm.
                prepared["not"] = {"type": "null"}
            elif keyword in SUBSCHEMAS:
                value = self._prepare(value, inner, depth + 1)
            elif keyword in NAMED_SUBSCHEMAS and isinstance(value, dict):
                value = {name: self._prepare(item, f"{inner}/{name}", depth + 2) for name, item in value.items()}
            prepared[keyword] = value
        return restated(prepared)


def parse_output(schema: Schema, text: str) -> Any:
    try:
        return json.loads(text, parse_float=_finite) if isinstance(schema, dict) else schema.model_validate_json(text)
    except (ValueError, RecursionError) as error:
        raise BosalError(
            f"The output {text!r} follows the schema, but fails a check that no schema states: {error}\n"
            "State the rule in the schema or the prompt, or try another seed."
        ) from None


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise ValueError(f"{number} is too large for a float")
    return value
