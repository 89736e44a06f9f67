"""Validates against the OCSF project's own export of its schema, which ocsf-json-schema carries."""

import functools

import jsonschema_rs
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema


@functools.cache
def _published(version):
    return get_ocsf_schema(version)


@functools.cache
def _class(version, class_uid, profiles):
    schema = OcsfJsonSchemaEmbedded(_published(version))
    name = schema.lookup_class_name_from_uid(class_uid)
    return jsonschema_rs.validator_for(schema.get_class_schema(name, list(profiles)))


def violations(record):
    """By the version and the profiles that the record itself claims."""
    metadata = record["metadata"]
    validator = _class(
        metadata["version"], record["class_uid"], tuple(metadata.get("profiles", ()))
    )
    found = [f"{error.instance_path}: {error.message}" for error in validator.iter_errors(record)]
    # The schema says these two only in prose.
    if record["type_uid"] != record["class_uid"] * 100 + record["activity_id"]:
        found.append("type_uid does not follow from the class and the activity")
    if record["activity_id"] == 99 and not record.get("activity_name"):
        found.append("an activity of Other has no name")
    return found
