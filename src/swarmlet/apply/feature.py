from swarmlet.apply import assets, operations
from swarmlet.core.features import Feature

apply = Feature(
    operations=[operations.apply_resources, operations.export_resources, operations.get_resource_schema],
    contributions=[assets.asset_installer, assets.disable_skill_assets],
)
