"""Generates a JSON Schema for editors from the types that the loader uses, so the two agree."""

from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec.structs import fields

from webhook.documents.convert import ONE_OR_MANY, Scalar, without_none
from webhook.kube.pod import Json
from webhook.policy.schema import PolicyDocument


def json_schema() -> Json:
    definitions: Json = {}
    root = _schema(PolicyDocument, definitions)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "podshaper policy",
        "description": "Keys and types only. `podshaper check` also checks names, and how fields fit.",
        **definitions.pop(root["$ref"].rpartition("/")[2]),
        "definitions": definitions,
    }


def _schema(annotation: Any, definitions: Json) -> Json:
    """Returns the schema of one type, and adds each section that it meets to `definitions`."""
    annotation = without_none(annotation)
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated and args[1] is ONE_OR_MANY:
        many = _schema(args[0], definitions)
        return {"anyOf": [many["items"], many]}
    if origin is Annotated:
        return dict(args[1].schema)
    if origin is Literal:
        return {"enum": list(args)}
    if origin is tuple:
        return {"type": "array", "items": _schema(args[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(args[1], definitions)}
    if annotation is str:
        return Scalar(str).schema
    if annotation.__name__ not in definitions:
        known = fields(annotation)
        definitions[annotation.__name__] = {
            "type": "object",
            "properties": {field.encode_name: _schema(field.type, definitions) for field in known},
            "required": [field.encode_name for field in known if field.required],
            "additionalProperties": False,
        }
    reference = {"$ref": f"#/definitions/{annotation.__name__}"}
    if annotation.shorthand:
        return {"anyOf": [definitions[annotation.__name__]["properties"][annotation.shorthand], reference]}
    return reference
