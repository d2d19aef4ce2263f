from envforge.compat.environment import FrameworkBuild

TorchBuild = FrameworkBuild  # TRANSITIONAL
