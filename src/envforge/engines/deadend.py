# TRANSITIONAL: for install/pip_sources.py
from envforge.engines.failures import Unsolvable

DeadEnd = Unsolvable
