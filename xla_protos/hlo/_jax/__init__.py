"""All that works with JAX. JAX is imported only when a function here is called."""
