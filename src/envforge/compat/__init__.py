"""Whether an environment works on a target: `evaluate`, its rules, and the violations."""
