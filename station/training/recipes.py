"""The recipes of `station train`, by name. Each is imported only when it is asked for."""

from station.training.job import Recipe


def find_recipe(name: str) -> Recipe:
    if name == "networks":
        from station.training.fit import fit_networks

        return fit_networks
    if name == "mlp":
        from station.training.mlp import fit_mlp

        return fit_mlp
    from station.training.studies.recipes import paper_recipe

    return paper_recipe(name)
