"""The JSON Schema of a spec, for editors."""

from typing import Any

from contrun.spec.schema import SECTIONS, Document, Json, Section

_DRAFT = "http://json-schema.org/draft-07/schema#"  # the newest that YAML editors all know


def json_schema() -> Json:
    """What an editor should accept. Checks of the machine, such as for a missing folder, are beyond it."""
    schema = Document.model_json_schema()
    sections = {
        f"#/$defs/{section.__name__}": _section(section, schema["$defs"][section.__name__])
        for section in SECTIONS.values()
    }
    del schema["$defs"]
    document = _section(Document, _inline(schema, sections))
    on_host = {"properties": {"runtime": {"type": "string", "pattern": "^[hH]"}}, "required": ["runtime"]}
    return {
        "$schema": _DRAFT,
        **document,
        "title": "contrun spec",
        "required": ["command"],
        "anyOf": [{"required": ["image"]}, {"required": ["build"]}, on_host],
    }


def _section(section: type[Section], generated: Json) -> Json:
    properties = {name: _property(one) for name, one in generated["properties"].items()}
    mapping = generated | {"title": "mapping", "properties": properties, "patternProperties": {"^x-": {}}}
    short = section.short_shapes({name: one["anyOf"][0] for name, one in properties.items()})
    return {"title": "see below", "anyOf": [*short, mapping]} if short else mapping


def _property(generated: Json) -> Json:
    """Every key may be left empty, which is the same as leaving it out."""
    about: Json = {key: generated.pop(key) for key in ("description", "default") if key in generated}
    if {"type": "null"} in generated.get("anyOf", ()):
        generated = generated["anyOf"][0]
    about = {key: value for key, value in about.items() if value not in (None, [], {})}
    return {**about, "anyOf": [generated, {"type": "null"}]}


def _inline(schema: Any, sections: dict[str, Json]) -> Any:
    if isinstance(schema, list):
        return [_inline(item, sections) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if len(schema.get("allOf", ())) == 1:  # how pydantic before 2.9 puts a description beside a $ref
        schema = {key: value for key, value in (schema | schema["allOf"][0]).items() if key != "allOf"}
    inlined = {key: _inline(value, sections) for key, value in schema.items() if key != "$ref"}
    return sections.get(schema.get("$ref", ""), {}) | inlined
