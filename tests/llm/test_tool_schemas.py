import copy
import json

import pytest
from jsonschema import Draft202012Validator

from agentenkit.llm.tool_schemas import NOT_AT_TOP, portable
from agentenkit.llm.types import ToolSpec
from tests.llm.streams import EVERY

TEXT = {"type": "string"}
CAT = {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["kind", "lives"]}
DOG = {"properties": {"kind": {"const": "dog"}, "breed": TEXT}, "required": ["kind"]}
PETS = {"cat": CAT, "dog": DOG, "loop": {"allOf": [{"$ref": "#/$defs/loop"}]}}
REFERENCES = [{"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/dog"}]


@pytest.mark.parametrize(
    ("schema", "names", "required", "valid"),
    [
        ({"anyOf": [CAT, DOG]}, "kind lives breed", "kind", {"kind": "dog"}),
        ({"oneOf": REFERENCES, "$defs": PETS}, "kind lives breed", "kind", {"kind": "cat", "lives": 9}),
        ({"allOf": [DOG, {"properties": {"a": TEXT}, "required": ["a"]}]}, "kind breed a", "kind a", None),
        ({"$ref": "#/$defs/dog", "$defs": PETS}, "kind breed", "kind", {"kind": "dog"}),
        ({"$ref": "#/$defs/loop", "$defs": PETS}, "", "", {}),
        ({"properties": {"a": TEXT, "b": TEXT}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "a b", "", {}),
        (
            {"anyOf": [DOG, {"properties": {"b": {"$ref": "#/anyOf/0/properties/breed"}}}]},
            "kind breed b",
            "",
            {"b": ""},
        ),
        ({"properties": {"a": TEXT}, "not": {"required": ["b"]}}, "a", "", {}),
    ],
)
def test_the_top_of_a_schema_is_a_plain_object(schema, names, required, valid):
    given = copy.deepcopy(schema)
    sent = portable(schema, for_claude=True)
    assert schema == given
    assert sent["type"] == "object"
    assert not sent.keys() & set(NOT_AT_TOP)
    assert (list(sent["properties"]), sent["required"]) == (names.split(), required.split())
    assert "must also fit" in sent["description"]
    if valid is not None:
        Draft202012Validator(sent).validate(valid)


@pytest.mark.parametrize("name", EVERY)
def test_no_provider_is_sent_a_union_at_the_top(provider, name):
    provider.ask(name, EVERY[name](), tools=[ToolSpec("adopt", "", {"oneOf": REFERENCES, "$defs": PETS})])
    sent = json.dumps(provider.received[-1].body["tools"])
    assert '"breed": {' in sent
    assert '"oneOf":' not in sent


@pytest.mark.parametrize("schema", [{"properties": []}, {"anyOf": 5}, {"properties": {"a": {"pattern": 5}}}])
def test_a_malformed_schema_is_only_described(schema):
    assert portable(schema, for_claude=True)["properties"] == {}


def test_what_a_providers_check_refuses_is_rewritten():
    properties = {
        "pattern": {"type": "string", "pattern": r"^\p{L}+$", "default": {"pattern": "("}},
        "code": {"type": "string", "pattern": r"^\d+$"},
        "names": {"patternProperties": {r"\p{L}": TEXT}, "additionalProperties": False},
        "pair": {"type": "array", "items": [TEXT, TEXT]},
        "price": {"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False},
        "$filter": TEXT,
    }
    schema = {"type": "object", "properties": properties}
    sent = portable(schema, for_claude=False)
    Draft202012Validator.check_schema(sent)
    assert sent["properties"]["pattern"]["description"] == r"Must match the pattern ^\p{L}+$"
    assert sent["properties"]["pattern"]["default"] == {"pattern": "("}
    assert sent["properties"]["code"] == properties["code"]
    assert sent["properties"]["pair"] == {"type": "array", "prefixItems": [TEXT, TEXT], "items": {}}
    assert sent["properties"]["price"] == {"exclusiveMinimum": 0, "maximum": 5}
    assert "$filter" in sent["properties"]
    for_claude = portable(schema, for_claude=True)
    assert "$filter" not in for_claude["properties"]
    assert "$filter" in for_claude["description"]
