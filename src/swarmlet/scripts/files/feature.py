from contextlib import AbstractAsyncContextManager, aclosing

from swarmlet.core.features import Feature
from swarmlet.core.services import Services
from swarmlet.scripts.files import operations, tables


def _run_lifespan(services: Services) -> AbstractAsyncContextManager[object]:
    services.grep_pool = operations.GrepPool()
    return aclosing(services.grep_pool)


files = Feature(
    operations=[
        operations.read_file,
        operations.list_files,
        operations.stat_file,
        operations.file_exists,
        operations.read_link,
        operations.write_file,
        operations.append_to_file,
        operations.truncate_file,
        operations.make_directory,
        operations.remove_file,
        operations.copy_file,
        operations.move_file,
        operations.create_file,
        operations.make_link,
        operations.touch_file,
        operations.grep_files,
        operations.glob_files,
    ],
    contributions=[operations.move_redo_handler, tables.files_storage],
    lifespan=_run_lifespan,
)
