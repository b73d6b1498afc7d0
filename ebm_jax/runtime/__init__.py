"""Device meshes, threads and compiler options."""
