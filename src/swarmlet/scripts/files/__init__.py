"""The file system of scripts: scratch space that ends with the run, and the persistent drive at `/afs`."""
