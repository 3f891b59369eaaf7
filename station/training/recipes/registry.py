"""The recipes of `station train`, by name. Each is imported only when it is asked for."""

from station.training.recipes.job import Recipe


def find_recipe(name: str) -> Recipe:
    if name == "networks":
        from station.training.recipes.fit import fit_networks

        return fit_networks
    if name == "mlp":
        from station.training.recipes.mlp import fit_mlp

        return fit_mlp
    from station.training.recipes.framewise.recipe import paper_recipe

    return paper_recipe(name)
