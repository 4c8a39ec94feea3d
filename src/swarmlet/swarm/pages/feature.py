from swarmlet.core.features import Feature
from swarmlet.swarm.pages import tables
from swarmlet.swarm.pages.operations import management, viewing

pages = Feature(
    operations=[
        management.create_page,
        management.update_page,
        management.get_page,
        management.list_pages,
        management.list_page_versions,
        management.get_page_version,
        management.delete_page,
        viewing.view_page_json,  # Before `view_page`, whose route also matches its path.
        viewing.view_page,
        viewing.launch_page,
    ],
    contributions=[tables.pages_view, tables.page_storage],
)
