"""Editing, previewing and applying recipes."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from sorter.console.context import ContextDependency
from sorter.console.recipe_preview import SuggestionRequest, compute_outlet_totals, suggest_size_rules
from sorter.console.recipe_repository import compute_revision, serialize_recipe
from sorter.errors import InputError

router = APIRouter()

_RawRecipe = Annotated[dict[str, Any], Body(embed=True)]


@router.get("/recipes")
def list_recipes(context: ContextDependency) -> dict[str, Any]:
    return {"names": list(context.recipes.list_recipes()), "in_force": context.recipes.active_path.stem}


@router.get("/recipes/{name}")
def get_recipe(context: ContextDependency, name: str) -> dict[str, Any]:
    """The file's current content. If that is invalid, `error` replaces `recipe`."""
    recipes = context.recipes
    path, result = recipes.get_path(name), dict[str, Any]()
    try:
        result["recipe"] = serialize_recipe(recipes.load_recipe(path))
    except InputError as error:
        result["error"] = str(error)
    versions = [
        {"number": number, "until_unix_s": version_path.stat().st_mtime}
        for number, version_path in reversed(recipes.list_versions(path).items())
    ]
    is_active = path == recipes.active_path and result.get("recipe") == serialize_recipe(context.line.resources.recipe)
    return result | {"revision": compute_revision(path), "in_force": is_active, "versions": versions}


@router.put("/recipes/{name}", status_code=204)
def save_recipe(
    context: ContextDependency,
    name: str,
    recipe: _RawRecipe,
    base_revision: Annotated[str | None, Body(alias="based_on")] = None,
    apply: Annotated[bool, Body()] = False,
) -> None:
    """`based_on` is the revision that was edited; omit it for a new recipe. The active recipe is always applied."""
    with context.write_lock:
        path = context.recipes.save_recipe(name, recipe, base_revision)
        if apply or path == context.recipes.active_path:
            context.recipes.activate_recipe(path)


@router.post("/recipes/{name}/restore", status_code=204)
def restore_version(context: ContextDependency, name: str, version: Annotated[int, Body(embed=True)]) -> None:
    with context.write_lock:
        context.recipes.restore_version(path := context.recipes.get_path(name), version)
        if path == context.recipes.active_path:
            context.recipes.activate_recipe(path)


@router.post("/preview")
def preview_recipe(context: ContextDependency, recipe: _RawRecipe) -> dict[str, Any]:
    """The outlet totals of the most recent fruit, under the active recipe and under `recipe`."""
    resources = context.line.resources
    recipes = {"in_force": resources.recipe, "edited": context.recipes.validate_recipe(recipe)}
    traits = tuple(resources.trait_classifiers)
    return context.worker_process.run_job(compute_outlet_totals, context.store.path, recipes, traits)


@router.post("/suggestion")
def suggest_rules(context: ContextDependency, request: SuggestionRequest) -> dict[str, Any]:
    """Rules whose size limits divide the most recent fruit in the proportions of `shares`."""
    return {"rules": context.worker_process.run_job(suggest_size_rules, context.store.path, request)}
