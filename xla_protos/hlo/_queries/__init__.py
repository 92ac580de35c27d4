"""The answers behind `Module`'s questions about sources, loops, configs and collectives."""
