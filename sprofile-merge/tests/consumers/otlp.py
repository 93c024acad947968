"""Decodes an OTLP profile with OpenTelemetry's own definitions, and prints a line for each sample.

It fails on a field that they lack, and on a breach of their rules for the dictionary.
"""

import sys
from pathlib import Path

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue


def text(value: AnyValue) -> str:
    return str(getattr(value, value.WhichOneof("value")))


request = ExportProfilesServiceRequest.FromString(Path(sys.argv[1]).read_bytes())
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size, "it has unknown fields"

tables = request.dictionary
strings = tables.string_table
assert strings[0] == "" and len(set(strings)) == len(strings)
assert (tables.link_table[0].trace_id, tables.link_table[0].span_id) == (bytes(16), bytes(8))
for name in ["mapping", "location", "function", "attribute", "stack"]:
    assert getattr(tables, f"{name}_table")[0].ByteSize() == 0, name

for resource in request.resource_profiles:
    print(*(f"{pair.key}={text(pair.value)}" for pair in resource.resource.attributes))
    for profile in resource.scope_profiles[0].profiles:
        kind = profile.sample_type
        assert profile.time_unix_nano > 0 and profile.duration_nano > 0
        for sample in profile.samples:
            places = tables.stack_table[sample.stack_index].location_indices
            lines = [line for place in places for line in tables.location_table[place].lines]
            functions = [tables.function_table[line.function_index] for line in reversed(lines)]
            pairs = [tables.attribute_table[index] for index in sample.attribute_indices]
            assert len({pair.key_strindex for pair in pairs}) == len(pairs)
            link = tables.link_table[sample.link_index]
            print(
                strings[kind.type_strindex],
                *sample.values,
                strings[kind.unit_strindex],
                ";".join(strings[function.name_strindex] for function in functions),
                *(f"{strings[pair.key_strindex]}={text(pair.value)}" for pair in pairs),
                f"{link.trace_id.hex()}-{link.span_id.hex()}",
            )
