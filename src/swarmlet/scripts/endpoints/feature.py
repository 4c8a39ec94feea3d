from swarmlet.core.features import Feature
from swarmlet.scripts.endpoints import repository
from swarmlet.scripts.endpoints.operations import invocation, management

endpoints = Feature(
    operations=[
        management.list_endpoints,
        management.create_endpoint,
        management.update_endpoint,
        management.rotate_endpoint_token,
        management.delete_endpoint,
        management.reveal_endpoint_token,
        management.manage_endpoints,
        invocation.call_endpoint,
    ],
    contributions=[repository.list_endpoint_tokens, repository.disable_endpoints, repository.find_endpoint_references],
)
