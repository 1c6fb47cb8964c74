"""Links to the files that travel with the package, and `init`, which writes them out."""
