"""The formats that XLA and JAX put around a message. `table` lists them all."""
