import sys

from swarmlet.core.operations import Access, ArgumentPolicy
from swarmlet.core.storage_quota import StorageCategory
from swarmlet.server import FEATURES, registry

VARIANTS = {
    "swarmlet.apply.kinds.connections._DELETE_CONNECTION",
    "swarmlet.apply.kinds.connections._SAVE_CONNECTION",
    "swarmlet.durable.workflows.views.runs_view",
    "swarmlet.scripts.tables.runs_view",
}
"""Each differs from a listed declaration of the same name only by a `dataclasses.replace`."""


def test_every_module_level_declaration_is_listed_on_exactly_one_feature():
    listed = [
        declaration
        for feature in FEATURES
        for group in (feature.operations, feature.outbox_handlers, feature.periodic_jobs, feature.contributions)
        for declaration in group
    ]
    listed_ids, declaration_types = set(map(id, listed)), set(map(type, listed))
    unlisted_names = [
        f"{module_name}.{name}"
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("swarmlet.")
        for name, value in vars(module).items()
        if type(value) in declaration_types and id(value) not in listed_ids
    ]
    assert (set(unlisted_names) - VARIANTS, len(listed)) == (set(), len(listed_ids))


def test_feature_with_a_charged_operation_contributes_a_storage_category():
    for feature in FEATURES:
        groups = {category.group for category in feature.contributions if isinstance(category, StorageCategory)}
        for declared in feature.operations:
            if declared.access is Access.WRITE and declared.argument_policy is ArgumentPolicy.STORED and declared.quota:
                assert declared.quota.group in groups, declared.name


def test_unchecked_arguments_are_fields_of_the_argument_model():
    for declared in registry.all_operations:
        assert set(declared.unchecked_arguments) <= declared.arguments.model_fields.keys(), declared.name
