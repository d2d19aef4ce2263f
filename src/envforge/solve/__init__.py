"""Choosing conda and pip builds that work on a target. `solver.Solver.solve` is the way in."""
