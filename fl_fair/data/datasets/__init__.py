"""The data sets. `data=NAME` is the attribute `build` of the module NAME: a `Source`."""
