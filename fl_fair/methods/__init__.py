"""Training methods: one module each, whose `build` gives a `Method` or a Flower strategy."""
