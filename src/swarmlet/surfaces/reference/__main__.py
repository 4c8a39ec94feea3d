from swarmlet.server import registry
from swarmlet.surfaces.reference.markdown import render_reference

print(render_reference(registry))
