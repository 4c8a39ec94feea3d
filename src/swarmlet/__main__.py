from swarmlet.surfaces.cli import main

main()
