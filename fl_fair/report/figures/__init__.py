"""The figures of a report. `draw_*` functions draw into the axes that they are given."""
