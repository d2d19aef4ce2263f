"""Solving variations of a problem, to explain a refusal or to repair a spec."""
