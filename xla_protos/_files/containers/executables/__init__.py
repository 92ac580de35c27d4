"""The layers around a compiled program: cache entries, pickles and serialized executables."""
