"""What may differ between two releases' answers, and what may not."""


def shape(value, path=""):
    """Every key path in a JSON value, and each again with its type. A null has no type."""
    found = {path} if value is None else {path, f"{path}: {type(value).__name__}"}
    if isinstance(value, dict):
        return found.union(*(shape(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return found.union(*(shape(inner, f"{path}[]") for inner in value))
    return found


def assert_answers_alike(then, now):
    """The exit code is the same and no key is lost. Keys may be added and sentences reworded."""
    assert now.code == then.code, now.out + now.err
    assert sorted(shape(then.json) - shape(now.json)) == []


def verdicts(results):
    keys = ("package", "version", "gpu", "arch", "verdict", "evidence")
    return sorted([result[key] for key in keys] for result in results)
