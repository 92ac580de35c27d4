"""Build and maintenance code. Nothing here is installed or imported at run time."""
